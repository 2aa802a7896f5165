"""The default arithmetic. It depends on model constants alone, never on rows, capacity, threads or target."""

load("lib/requirement.star", "needs")

REQUIRES = {
    "add": needs("add.f32.v1"),
    "add_bias": needs("add_bias.f32.v1"),
    "attention": needs("attention.chunks_of_128.v1", "segmented_append"),
    "causal_conv_silu": needs("causal_conv_silu.chain.v1", "segmented_append"),
    "columns": needs("columns.exact.v1"),
    "embedding": needs("embedding.exact.v1"),
    "gated_delta": needs("gated_delta.token_by_token.v1", "segmented_append"),
    "gelu_tanh": needs("gelu_tanh.f32.v1"),
    "kv_append": needs("kv_append.f16_nearest.v1", "segmented_append"),
    "layer_norm": needs("layer_norm.lanes_16.v1"),
    "mix_experts": needs("mix_experts.chain.v1"),
    "mul": needs("mul.f32.v1"),
    "quantize": needs("quantize.symmetric.v1"),
    "relu_squared": needs("relu_squared.f32.v1"),
    "rms_norm": needs("rms_norm.lanes_16.v1"),
    "rope": needs("rope.unfused.v1"),
    "rotations": needs("rotations.f32_angle.v1"),
    "route_weights": needs("route_weights.in_order.v1"),
    "scale": needs("scale.f32.v1"),
    "scale_columns": needs("scale_columns.f32.v1"),
    "select_rows": needs("select_rows.exact.v1"),
    "selective_scan": needs("selective_scan.token_by_token.v1", "segmented_append"),
    "sigmoid": needs("sigmoid.f32.v1"),
    "silu": needs("silu.f32.v1"),
    "soft_cap": needs("soft_cap.f32.v1"),
    "spread_rows": needs("spread_rows.exact.v1"),
    "top_k": needs("top_k.lowest_index.v1"),
}

# By the length of the weights' blocks, which is also the length that activations are quantized in.
LINEAR = {
    name: {
        1: needs(name + ".float_chain.v1"),
        32: needs(name + ".blocks_of_32.v1"),
        256: needs(name + ".blocks_of_256.v1"),
    }
    for name in ["linear", "expert_linear"]
}

KV_CACHE = {"dtype": "f16", "layout": "kv_chunks.v1"}
