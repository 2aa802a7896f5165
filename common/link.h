/* What the runtime gives to the kernels that pass values among ranks. */
#ifndef KC_LINK_H
#define KC_LINK_H

#include "kernel.h"

/* `units` is a channel's value, in equal units. Sends those that this rank holds, and returns once it has any others
 * that it is to have. A kernel calls it from one tile. If it fails, so does the step, though the kernels go on. */
void kc_exchange(kc_work *work, size_t channel, void *units, size_t bytes);

#endif
