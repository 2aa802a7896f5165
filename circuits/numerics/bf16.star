"""The portable arithmetic, but products with float weights, and all those of training, round both sides to BF16."""

load("lib/requirement.star", "needs")
load("numerics/portable.star", _DERIVED="DERIVED", _KV_CACHE="KV_CACHE", _LINEAR="LINEAR", _REQUIRES="REQUIRES")

REQUIRES = _REQUIRES

LINEAR = {name: by_block | {1: needs(name + ".bf16_chain.v1")} for name, by_block in _LINEAR.items()}

DERIVED = _DERIVED | {
    "add_expert_weights_gradient": needs("add_expert_weights_gradient.bf16_chain.v1", "whole"),
    "add_weights_gradient": needs("add_weights_gradient.bf16_chain.v1", "whole"),
    "expert_linear": LINEAR["expert_linear"][1],
    "expert_linear_gradient": needs("expert_linear_gradient.bf16_chain.v1"),
    "linear": LINEAR["linear"][1],
    "linear_gradient": needs("linear_gradient.bf16_chain.v1"),
}

KV_CACHE = _KV_CACHE
