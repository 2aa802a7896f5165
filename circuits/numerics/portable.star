"""The default arithmetic. It depends on model constants alone, never on rows, capacity, threads or target."""

def _needs(contract, batching = "rows"):
    return {"*": {"contract": contract, "batching": batching}}

REQUIRES = {
    "add": _needs("add.f32.v1"),
    "attention": _needs("attention.chunks_of_128.v1", "segmented_append"),
    "embedding": _needs("embedding.exact.v1"),
    "kv_append": _needs("kv_append.f16_nearest.v1", "segmented_append"),
    "mul": _needs("mul.f32.v1"),
    "quantize": _needs("quantize.symmetric.v1"),
    "rms_norm": _needs("rms_norm.lanes_16.v1"),
    "rope": _needs("rope.unfused.v1"),
    "rotations": _needs("rotations.f32_angle.v1"),
    "select_rows": _needs("select_rows.exact.v1"),
    "silu": _needs("silu.f32.v1"),
}

# By the length of the weights' blocks, which is also the length that activations are quantized in.
LINEAR = {
    1: _needs("linear.float_chain.v1"),
    32: _needs("linear.blocks_of_32.v1"),
    256: _needs("linear.blocks_of_256.v1"),
}

KV_CACHE = {"dtype": "f16", "layout": "kv_chunks.v1"}
