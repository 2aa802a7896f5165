/* Maps the packed weights. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static const char WEIGHT_FILE_MAGIC[8] = {'k', 'e', 'r', 'n', 'c', 'a', 's', 't'};

static kc_status map_file(const char *path, size_t size, kc_mapping *mapping) {
    mapping->size = size;
    kc_status status = kc_map_file(path, size, &mapping->bytes);
    if (!status) kc_prefer_huge_pages(mapping->bytes, size);
    return status;
}

static kc_status check_header(const uint8_t *header, const kc_section *section) {
    if (!section->bytes) return KC_OK;
    if (memcmp(header, WEIGHT_FILE_MAGIC, sizeof WEIGHT_FILE_MAGIC)) return KC_FOREIGN_WEIGHTS;
    if (memcmp(header + sizeof WEIGHT_FILE_MAGIC, section->layout_id, KC_LAYOUT_ID_BYTES)) return KC_FOREIGN_WEIGHTS;
    return KC_OK;
}

static kc_status map_sections(kc_weights *weights, const char *path, const char *adapter_path) {
    const kc_model *model = weights->model;
    size_t size = model->weights.bytes + (adapter_path ? 0 : model->adapter.bytes);
    kc_status status = map_file(path, size, &weights->file);
    if (!status && adapter_path) status = map_file(adapter_path, model->adapter.bytes, &weights->adapter_file);
    if (status) return status;
    weights->adapter = adapter_path ? weights->adapter_file.bytes : weights->file.bytes + model->weights.bytes;
    status = check_header(weights->file.bytes, &model->weights);
    return status ? status : check_header(weights->adapter, &model->adapter);
}

kc_status kc_weights_open_adapted(const kc_model *model, const char *path, const char *adapter_path,
                                  kc_weights **out) {
    kc_weights *weights = calloc(1, sizeof *weights);
    if (!weights) return KC_OUT_OF_MEMORY;
    weights->model = model;
    kc_status status = map_sections(weights, path, adapter_path);
    if (status) {
        kc_weights_close(weights);
        return status;
    }
    *out = weights;
    return KC_OK;
}

kc_status kc_weights_open(const kc_model *model, const char *path, kc_weights **weights) {
    return kc_weights_open_adapted(model, path, NULL, weights);
}

void kc_weights_close(kc_weights *weights) {
    if (!weights) return;
    kc_unmap_file(weights->file.bytes, weights->file.size);
    kc_unmap_file(weights->adapter_file.bytes, weights->adapter_file.size);
    free(weights);
}
