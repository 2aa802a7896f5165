#define CACHE KC_KV_I16
#define ATTENTION_SPLIT kc_attention_split_i16
#define ATTENTION_TILED kc_attention_tiled_i16
#define FULL_ATTENTION kc_full_attention_i16

#include "attention/split.h"
#include "attention/tiled.h"
#include "attention/encoder.h"
