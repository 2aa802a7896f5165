#define CACHE KC_KV_Q8
#define ATTENTION_SPLIT kc_attention_split_q8
#define ATTENTION_TILED kc_attention_tiled_q8
#define FULL_ATTENTION kc_full_attention_q8

#include "attention/split.h"
#include "attention/tiled.h"
#include "attention/encoder.h"
