"""The default arithmetic. It depends on model constants alone, never on rows, capacity, threads or target."""

load("lib/requirement.star", "needs")

REQUIRES = {
    "add": needs("add.f32.v1"),
    "attention": needs("attention.chunks_of_128.v1", "segmented_append"),
    "embedding": needs("embedding.exact.v1"),
    "kv_append": needs("kv_append.f16_nearest.v1", "segmented_append"),
    "mul": needs("mul.f32.v1"),
    "quantize": needs("quantize.symmetric.v1"),
    "rms_norm": needs("rms_norm.lanes_16.v1"),
    "rope": needs("rope.unfused.v1"),
    "rotations": needs("rotations.f32_angle.v1"),
    "select_rows": needs("select_rows.exact.v1"),
    "silu": needs("silu.f32.v1"),
}

# By the length of the weights' blocks, which is also the length that activations are quantized in.
LINEAR = {
    1: needs("linear.float_chain.v1"),
    32: needs("linear.blocks_of_32.v1"),
    256: needs("linear.blocks_of_256.v1"),
}

KV_CACHE = {"dtype": "f16", "layout": "kv_chunks.v1"}
