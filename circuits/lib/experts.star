"""Beyond the experts of blocks.star: a shared expert, and routing by sigmoid, with a bias and groups."""

load("lib/ops.star", "add_bias", "chosen_scores", "filled", "linear", "route_weights", "sigmoid", "top_k")
load("lib/settings.star", "count", "flag", "number", "write")

# The values of GGUF's expert_gating_func.
SOFTMAX = 1
SIGMOID = 2


def shared_expert_tensors(cfg, stem, size):
    return {
        "ffn_gate_shexp": (stem + ".gate_proj", [size, cfg.hidden]),
        "ffn_up_shexp": (stem + ".up_proj", [size, cfg.hidden]),
        "ffn_down_shexp": (stem + ".down_proj", [cfg.hidden, size]),
    }


def expert_groups(cfg, groups=1, kept=1):
    """The arguments of `top_k` for them, which are none if every group is kept."""
    groups = count(cfg, "n_group", "expert_group_count", 1 if cfg.gguf else groups)
    kept = count(cfg, "topk_group", "expert_group_used_count", 1 if cfg.gguf else kept)
    if kept != groups:
        return {"groups": groups, "kept_groups": kept}
    write(cfg, "expert_group_count", 1)
    write(cfg, "expert_group_used_count", 1)
    return {}


def routing_settings(cfg, slots, factor=1, normalised=True, groups={}, epsilon=1e-20):
    """The first three are defaults. `epsilon` is added to the sum that normalises."""
    return struct(
        slots=count(cfg, "num_experts_per_tok", "expert_used_count", slots),
        factor=number(cfg, "routed_scaling_factor", "expert_weights_scale", factor),
        normalised=flag(cfg, "norm_topk_prob", "expert_weights_norm", normalised),
        groups=groups,
        epsilon=epsilon,
    )


def sigmoid_route(h, w, bias, routing):
    """Gives the chosen experts and their shares. Any `bias` sways the choice, and not the shares."""
    scores = sigmoid(linear(h, w("ffn_gate_inp")))
    swayed = add_bias(scores, bias) if bias else scores
    chosen = named("chosen", top_k(swayed, routing.slots, counted=2 if routing.groups else 0, **routing.groups))
    return chosen, chosen_scores(scores, chosen, routing.normalised, routing.epsilon, routing.factor)


def softmax_route(h, w, routing):
    """Here a group is as good as its best expert."""
    scores = linear(h, w("ffn_gate_inp"))
    chosen = named("chosen", top_k(scores, routing.slots, counted=1 if routing.groups else 0, **routing.groups))
    factors = filled(routing.factor, scores.shape[1])
    return chosen, route_weights(scores, chosen, factors, among_chosen=routing.normalised)
