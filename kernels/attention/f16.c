#define CACHE KC_KV_F16
#define ATTENTION_SPLIT kc_attention_split
#define ATTENTION_TILED kc_attention_tiled

#include "attention/split.h"
#include "attention/tiled.h"
