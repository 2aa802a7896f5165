/* Maps the weight file. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

static const char WEIGHT_FILE_MAGIC[8] = {'k', 'e', 'r', 'n', 'c', 'a', 's', 't'};

static kc_status map_weights(const kc_model *model, int file, uint8_t **bytes) {
    struct stat status;
    if (fstat(file, &status)) return KC_UNREADABLE_WEIGHTS;
    if ((uint64_t)status.st_size != model->weight_bytes) return KC_FOREIGN_WEIGHTS;
    *bytes = mmap(NULL, model->weight_bytes, PROT_READ, MAP_SHARED, file, 0);
    if (*bytes == MAP_FAILED) return KC_UNREADABLE_WEIGHTS;
    kc_prefer_huge_pages(*bytes, model->weight_bytes);
    if (!memcmp(*bytes, WEIGHT_FILE_MAGIC, sizeof WEIGHT_FILE_MAGIC) &&
        !memcmp(*bytes + sizeof WEIGHT_FILE_MAGIC, model->layout_id, KC_LAYOUT_ID_BYTES))
        return KC_OK;
    munmap(*bytes, model->weight_bytes);
    return KC_FOREIGN_WEIGHTS;
}

kc_status kc_weights_open(const kc_model *model, const char *path, kc_weights **weights) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return KC_UNREADABLE_WEIGHTS;
    uint8_t *bytes = NULL;
    kc_status status = map_weights(model, file, &bytes);
    close(file);
    if (status) return status;
    if (!(*weights = malloc(sizeof **weights))) {
        munmap(bytes, model->weight_bytes);
        return KC_OUT_OF_MEMORY;
    }
    **weights = (kc_weights){model, bytes};
    return KC_OK;
}

void kc_weights_close(kc_weights *weights) {
    if (weights) munmap((void *)weights->bytes, weights->model->weight_bytes);
    free(weights);
}
