"""The default arithmetic. It depends on model constants alone, never on rows, capacity, threads or target."""

load("lib/caches.star", "cache_of_type")
load("lib/requirement.star", "needs")

_CACHE = cache_of_type(REQUESTED_KV or "i16")

REQUIRES = _CACHE.requires | {
    "add": needs("add.f32.v1"),
    "add_bias": needs("add_bias.f32.v1"),
    "add_expert_bias": needs("add_expert_bias.f32.v1"),
    "scale_experts": needs("scale_experts.f32.v1"),
    "axial_rotations": needs("axial_rotations.f32_angle.v1"),
    "causal_conv": needs("causal_conv.chain.v1", "segmented_append"),
    "causal_conv_silu": needs("causal_conv_silu.chain.v1", "segmented_append"),
    "chosen_scores": needs("chosen_scores.in_order.v1"),
    "clamp": needs("clamp.exact.v1"),
    "clamped_swiglu": needs("clamped_swiglu.f32.v1"),
    "columns": needs("columns.exact.v1"),
    "cross_attention": needs("cross_attention.chunks_of_128.v1"),
    "embedding": needs("embedding.exact.v1"),
    "every_expert": needs("every_expert.exact.v1"),
    "gated_delta": needs("gated_delta.token_by_token.v1", "segmented_append"),
    "gelu": needs("gelu.f32.v1"),
    "gelu_tanh": needs("gelu_tanh.f32.v1"),
    "join_heads": needs("join_heads.exact.v1"),
    "kv_panels": needs("kv_panels.f16_nearest.v1", "whole"),
    "layer_norm": needs("layer_norm.lanes_16.v1"),
    "log10": needs("log10.f32.v1"),
    "mix_experts": needs("mix_experts.chain.v1"),
    "mul": needs("mul.f32.v1"),
    "pool_rows": needs("pool_rows.in_order.v1", "whole"),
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
    "stretched_embedding": needs("stretched_embedding.bilinear.v1", "whole"),
    "text_attention": needs("text_attention.running_96.v1", "whole"),
    "top_k": needs("top_k.lowest_index.v1"),
    "unfold": needs("unfold.exact.v1", "whole"),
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

# For the operations that the compiler adds: those of training and of adapters.
DERIVED = REQUIRES | {
    "adamw": needs("adamw.f32.v1", "whole"),
    "add_column_sums": needs("add_column_sums.in_order.v1", "whole"),
    "add_embedding_gradient": needs("add_embedding_gradient.in_order.v1", "whole"),
    "add_expert_weights_gradient": needs("add_expert_weights_gradient.float_chain.v1", "whole"),
    "add_taps_gradient": needs("add_taps_gradient.chain.v1", "whole"),
    "add_weights_gradient": needs("add_weights_gradient.float_chain.v1", "whole"),
    "chosen_scores_gradient": needs("chosen_scores_gradient.in_order.v1"),
    "clamped_swiglu_gradient": needs("clamped_swiglu_gradient.f32.v1"),
    "cross_entropy": needs("cross_entropy.lanes_16.v1"),
    "cross_entropy_gradient": needs("cross_entropy_gradient.lanes_16.v1"),
    "expert_linear": LINEAR["expert_linear"][1],
    "expert_linear_gradient": needs("expert_linear_gradient.float_chain.v1"),
    "gelu_tanh_gradient": needs("gelu_tanh_gradient.f32.v1"),
    "head_columns": needs("head_columns.exact.v1"),
    "linear": LINEAR["linear"][1],
    "linear_gradient": needs("linear_gradient.float_chain.v1"),
    "mix_experts_gradient": needs("mix_experts_gradient.f32.v1"),
    "mix_weights_gradient": needs("mix_weights_gradient.lanes_16.v1"),
    "norm_gradient": needs("norm_gradient.lanes_16.v1"),
    "packed_attention": needs("packed_attention.two_pass.v1", "whole"),
    "packed_attention_gradient": needs("packed_attention_gradient.two_pass.v1", "whole"),
    "packed_conv": needs("packed_conv.chain.v1", "whole"),
    "packed_scan": needs("packed_scan.token_by_token.v1", "whole"),
    "packed_scan_gradient": needs("packed_scan_gradient.token_by_token.v1", "whole"),
    "pad_columns": needs("pad_columns.exact.v1"),
    "read_vector": needs("read_vector.f32.v1", "whole"),
    "relu_squared_gradient": needs("relu_squared_gradient.f32.v1"),
    "rope_gradient": needs("rope_gradient.unfused.v1"),
    "route_weights_gradient": needs("route_weights_gradient.in_order.v1"),
    "sigmoid_gradient": needs("sigmoid_gradient.f32.v1"),
    "silu_gradient": needs("silu_gradient.f32.v1"),
    "soft_cap_gradient": needs("soft_cap_gradient.f32.v1"),
    "softplus": needs("softplus.f32.v1"),
    "square_sums": needs("square_sums.lanes_16.v1", "whole"),
    "sum_slots": needs("sum_slots.in_order.v1"),
}

KV_CACHE = _CACHE.declaration
