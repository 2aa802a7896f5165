/* Working memory, straight from the system. */
#include <sys/mman.h>

#include "internal.h"

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

/* One byte more than asked, since an empty mapping is an error. */
void *kc_reserve(size_t bytes) {
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void kc_release(void *pages, size_t bytes) {
    if (pages) munmap(pages, bytes + 1);
}

void kc_prefer_huge_pages(void *pages, size_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(pages, bytes, MADV_HUGEPAGE);
#else
    (void)pages, (void)bytes;
#endif
}
