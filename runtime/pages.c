/* Working memory, straight from the system. */
#include "internal.h"

void *kc_reserve(size_t bytes) {
    void *pages = kc_map_addresses(bytes);
    if (!pages || kc_commit(pages, bytes)) return pages;
    kc_unmap_addresses(pages, bytes);
    return NULL;
}

void kc_release(void *pages, size_t bytes) { kc_unmap_addresses(pages, bytes); }
