/* The selectors of kc_attention_ggml. */
#ifndef KC_ATTENTION_GGML_H
#define KC_ATTENTION_GGML_H

typedef enum { KC_GGML_ONLINE, KC_GGML_TILED, KC_GGML_SPLIT_KV, KC_GGML_ROUTED } kc_ggml_reduction;

#endif
