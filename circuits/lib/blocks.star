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
    "rope",
    "route_weights",
    "top_k",
)
load("lib/settings.star", "flag")
load("lib/weights.star", "held", "reshaped", "split")

_IF_PRESENT = "if present"


def has_biases(cfg, key, default=False):
    """Gives `biased` for `projected`. GGUF has no setting for it: there a matrix has a bias if the file holds one."""
    return _IF_PRESENT if cfg.gguf else flag(cfg, key, None, default)


def projected(h, w, name, biased):
    return linear(h, w(name), w(name + ".bias", optional=biased == _IF_PRESENT) if biased else None)


def rotated(q, k, step, cfg):
    return [
        named(name, rope(x, step.rotations, cfg.head_size, adjacent=cfg.permuted))
        for name, x in [("rope_q", q), ("rope_k", k)]
    ]


def gated_ffn(h, w, activation, suffix="", biased=False):
    """The `suffix` of a shared expert is "_shexp"."""
    gate, up = [projected(h, w, name + suffix, biased) for name in ["ffn_gate", "ffn_up"]]
    return projected(mul(activation(gate), up), w, "ffn_down" + suffix, biased)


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
    return gated_experts(h, chosen, shares, w, activation)


def gated_experts(h, chosen, shares, w, activation):
    gate, up = [expert_linear(h, w(name), chosen) for name in ["ffn_gate_exps", "ffn_up_exps"]]
    return mix_experts(expert_linear(mul(activation(gate), up), w("ffn_down_exps"), chosen), shares)


def convolved(streams, taps, bias, index, convolve=causal_conv_silu):
    """A causal convolution, by default with SiLU, for each of `streams`, which share out the channels of `taps` and `bias`."""
    width, length = taps.shape
    biases = split(bias, {x.name: x.shape[1] for x in streams}) if bias else [filled(0.0, x.shape[1]) for x in streams]
    by_tap, first, results = reshaped(transposed(taps), [length * width, 1]), 0, []
    for x, own_bias in zip(streams, biases):
        shape = [length, x.shape[1]]
        own_taps = rows_of(
            by_tap, [(tap * width + first, tap * width + first + shape[1]) for tap in range(length)], shape
        )
        latest = recurrent_state("latest_%s.%d" % (x.name, index), shape)
        results.append(named(x.name + "_convolved", convolve(x, own_taps, own_bias, latest)))
        first += shape[1]
    return results
