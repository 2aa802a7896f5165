/* Hands a step's exchanges to whatever links the ranks. */
#include "link.h"

#include "internal.h"

void kc_session_link(kc_session *session, kc_link *link, void *context) {
    session->link = link;
    session->link_context = context;
}

void kc_exchange(kc_work *work, size_t channel, void *units, size_t bytes) {
    kc_linking *linking = kc_frame_of(work)->linking;
    if (linking->has_failed) return;
    if (!linking->link || !linking->link(linking->context, channel, units, bytes)) linking->has_failed = true;
}
