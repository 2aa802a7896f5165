#define ROUNDS false
#include "linear/float.h"
#include "linear/providers.h"
