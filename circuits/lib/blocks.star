"""Blocks that several families share."""

load(
    "lib/ops.star",
    "causal_conv_silu",
    "expert_linear",
    "filled",
    "linear",
    "mix_experts",
    "mul",
    "recurrent_state",
    "route_weights",
    "top_k",
)
load("lib/weights.star", "held", "reshaped", "split")


def gated_ffn(h, w, activation):
    gate, up = [linear(h, w(name)) for name in ["ffn_gate", "ffn_up"]]
    return linear(mul(activation(gate), up), w("ffn_down"))


def expert_tensors(cfg, router, stem):
    """For a `cfg` with `experts` and `expert_ffn`. Safetensors holds experts one by one, or stacked."""
    inward, outward = [cfg.experts, cfg.expert_ffn, cfg.hidden], [cfg.experts, cfg.hidden, cfg.expert_ffn]
    return {"ffn_gate_inp": held(router, [cfg.experts, cfg.hidden], exact=True)} | {
        "ffn_%s_exps" % name: held(["%s.%%d.%s_proj" % (stem, name), "%s.%s_proj" % (stem, name)], shape)
        for name, shape in [("gate", inward), ("up", inward), ("down", outward)]
    }


def expert_ffn(h, scores, w, activation, slots, renormalise, factors=None):
    """Each row goes through the `slots` experts with its best scores."""
    chosen = named("chosen", top_k(scores, slots))
    shares = route_weights(scores, chosen, factors or filled(1.0, scores.shape[1]), among_chosen=renormalise)
    gate, up = [expert_linear(h, w(name), chosen) for name in ["ffn_gate_exps", "ffn_up_exps"]]
    return mix_experts(expert_linear(mul(activation(gate), up), w("ffn_down_exps"), chosen), shares)


def convolved(streams, taps, bias, index):
    """A causal convolution and SiLU for each of `streams`, which share out the channels of `taps` and `bias`."""
    width, length = taps.shape
    biases = split(bias, {x.name: x.shape[1] for x in streams}) if bias else [filled(0.0, x.shape[1]) for x in streams]
    by_tap, first, results = reshaped(transposed(taps), [length * width, 1]), 0, []
    for x, own_bias in zip(streams, biases):
        shape = [length, x.shape[1]]
        own_taps = rows_of(
            by_tap, [(tap * width + first, tap * width + first + shape[1]) for tap in range(length)], shape
        )
        latest = recurrent_state("latest_%s.%d" % (x.name, index), shape)
        results.append(named(x.name + "_convolved", causal_conv_silu(x, own_taps, own_bias, latest)))
        first += shape[1]
    return results
