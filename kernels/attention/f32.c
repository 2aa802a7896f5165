#define CACHE KC_KV_F32
#define ATTENTION_SPLIT kc_attention_split_f32
#define ATTENTION_TILED kc_attention_tiled_f32

#include "attention/split.h"
#include "attention/tiled.h"
