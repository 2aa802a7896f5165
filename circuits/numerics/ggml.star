"""The arithmetic of the llama.cpp build that docs/numerics.md pins down. As there, bits depend on a step's rows."""

load("lib/requirement.star", "needs")

REQUIRES = {
    "add": needs("add.f32.v1"),
    "attention": needs("attention.ggml_routed.v1", "segmented_append"),
    "embedding": needs("embedding.exact.v1"),
    "kv_append": needs("kv_append.f16_nearest.v1", "segmented_append"),
    "mul": needs("mul.f32.v1"),
    "quantize": needs("quantize.ggml.v1"),
    "rms_norm": needs("rms_norm.ggml.v1"),
    "rope": needs("rope.ggml.v1"),
    "select_rows": needs("select_rows.exact.v1"),
    "silu": needs("silu.ggml.v1"),
    "stepped_rotations": needs("stepped_rotations.ggml.v1"),
}

LINEAR = {"linear": {32: needs("linear.ggml_32.v1"), 256: needs("linear.ggml_256.v1")}}

DERIVED = {}

_KV = "f16" if REQUESTED_KV in ["", "f16"] else fail("the ggml profile has only an f16 cache, not %s" % REQUESTED_KV)

KV_CACHE = {"dtype": _KV, "layout": "kv_chunks.v1"}
