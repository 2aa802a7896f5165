"""The types of KV cache that --kv picks from, each with the contracts that go with it."""

load("lib/requirement.star", "needs")


def _cache(dtype, layout, append, attention, full_attention):
    return struct(
        declaration={"dtype": dtype, "layout": layout},
        requires={
            "attention": needs(attention, "segmented_append"),
            "full_attention": needs(full_attention, "whole"),
            "kv_append": needs(append, "segmented_append"),
            "span_attention": needs(attention, "segmented_append"),  # for a copy of an older ops.star
        },
    )


_CACHES = {
    "i16": _cache("i16", "kv_codes.v1", "kv_append.i16.v1", "attention.i16.v1", "full_attention.i16.v1"),
    "q8": _cache("q8", "kv_codes.v1", "kv_append.q8.v1", "attention.q8.v1", "full_attention.q8.v1"),
    "f16": _cache(
        "f16", "kv_chunks.v1", "kv_append.f16_nearest.v1", "attention.chunks_of_128.v1", "full_attention.running_96.v1"
    ),
    "f32": _cache(
        "f32", "kv_chunks.v1", "kv_append.exact.v1", "attention.chunks_of_128.v1", "full_attention.running_96.v1"
    ),
}


def cache_of_type(name):
    return _CACHES.get(name) or fail("there is no cache type %r; there are: %s" % (name, ", ".join(_CACHES.keys())))
