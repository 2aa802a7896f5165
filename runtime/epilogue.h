/* What a thread knows of the call whose epilogues it may have to run. */
#ifndef KC_EPILOGUE_H
#define KC_EPILOGUE_H

#include "model.h"
#include "partition.h"

enum { KC_MOST_WRITES = 8 };

typedef struct {
    size_t rows, first, end;
} kc_write;

typedef struct {
    const kc_node *producer; /* NULL unless the call at hand has epilogues */

    /* What this thread has written and not yet counted. Its tiles are mostly neighbours, so they make few runs. */
    kc_write writes[KC_MOST_WRITES];
    size_t write_count;

    const kc_block *ready; /* while an epilogue runs */
    bool holds_ready;
} kc_relay;

kc_relay *kc_relay_of(kc_work *work);
const kc_plan *kc_plan_of(const kc_work *work);

#endif
