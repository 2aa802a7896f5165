"""Nemotron-H: one mixer in each layer, which is Mamba2, attention without RoPE, a squared-ReLU block, or experts."""

load("lib/blocks.star", "convolved")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/draft_head.star", "without_draft_layers")
load("lib/experts.star", "expert_groups", "routing_settings", "shared_expert_tensors", "sigmoid_route")
load(
    "lib/ops.star",
    "add",
    "attention",
    "expert_linear",
    "kv_append",
    "linear",
    "mix_experts",
    "mul",
    "plain_rms_norm",
    "recurrent_state",
    "relu_squared",
    "rms_norm",
    "scale_columns",
    "selective_scan",
    "silu",
)
load(
    "lib/settings.star",
    "count",
    "decoder_settings",
    "each_layer",
    "extended",
    "flag",
    "given",
    "no_effect",
    "require",
    "write",
)
load("lib/weights.star", "common_tensors", "held", "split", "weight_finder")

ARCHITECTURES = ["nemotron_h", "nemotron_h_moe"]

# What other settings, or the shapes of the tensors, say too.
_REPEATED = [
    "hybrid_override_pattern",
    "num_hidden_layers",
    "attention_head_dim",
    "rms_norm_eps",
    "norm_eps",
    "expand",
    "mamba_expand",
    "mamba_num_groups",
    "mamba_state_dim",
    "num_query_groups",
    "time_step_rank",
]

_START_AND_SPEED = [
    "time_step_min",
    "time_step_max",
    "time_step_floor",
    "mamba_dt_min",
    "mamba_dt_max",
    "mamba_dt_init_floor",
    "rescale_prenorm_residual",
    "residual_in_fp32",
    "chunk_size",
    "mamba_chunk_size",
    "mamba_ssm_cache_dtype",
    "use_mamba_kernels",
]

# No layer has RoPE, a model may have none with experts, and those for multi-token prediction do not run.
_FOR_OTHER_LAYERS = [
    "rope_theta",
    "partial_rotary_factor",
    "moe_intermediate_size",
    "moe_latent_size",
    "moe_shared_expert_intermediate_size",
    "moe_shared_expert_overlap",
    "n_routed_experts",
    "n_shared_experts",
    "num_experts_per_tok",
    "n_group",
    "topk_group",
    "norm_topk_prob",
    "routed_scaling_factor",
    "num_nextn_predict_layers",
    "mtp_*",
]

NO_STEP_LIMIT = [[0, "Infinity"], [0, {"__float__": "Infinity"}]]

NO_EFFECT = _REPEATED + _START_AND_SPEED + _FOR_OTHER_LAYERS


def mamba(h, w, step, cfg):
    keys = cfg.groups * cfg.key_size
    sizes = {"gate": cfg.inner, "x": cfg.inner, "b": keys, "c": keys, "steps": cfg.mamba_heads}
    gate, x, b, c, steps = [linear(h, rows) for rows in split(w("ssm_in"), sizes)]
    bias = w("ssm_conv1d.bias", optional=cfg.gguf) if cfg.conv_bias else None
    x, b, c = convolved([x, b, c], w("ssm_conv1d"), bias, step.index)
    memory = recurrent_state("memory.%d" % step.index, [cfg.mamba_heads, cfg.key_size, cfg.inner // cfg.mamba_heads])
    read = selective_scan(c, b, x, steps, w("ssm_dt.bias"), w("ssm_a"), w("ssm_d"), memory)
    normed = plain_rms_norm(named("gated", mul(silu(gate), read)), cfg.inner // cfg.groups, cfg.epsilon)
    return linear(scale_columns(normed, w("ssm_norm")), w("ssm_out"))


def attend(h, w, step, cfg):
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    return linear(attention(q, kv_append(step.cache(), k, v), cfg.scale), w("attn_output"))


def feed_forward(h, w, _step, _cfg):
    return linear(relu_squared(linear(h, w("ffn_up"))), w("ffn_down"))


def experts(h, w, _step, cfg):
    """They may work on narrower, latent rows."""
    chosen, shares = sigmoid_route(h, w, w("exp_probs_b.bias"), cfg.routing)
    x = linear(h, w("ffn_latent_down")) if cfg.latent else h
    inner = relu_squared(expert_linear(x, w("ffn_up_exps"), chosen))
    x = mix_experts(expert_linear(inner, w("ffn_down_exps"), chosen), shares)
    shared = linear(relu_squared(linear(h, w("ffn_up_shexp"))), w("ffn_down_shexp"))
    return add(linear(x, w("ffn_latent_up")) if cfg.latent else x, shared)


_MIXERS = {"M": mamba, "*": attend, "-": feed_forward, "E": experts}


def layer(x, w, step, cfg):
    return step.keep(add(x, _MIXERS[cfg.kinds[step.index]](rms_norm(x, w("attn_norm"), cfg.epsilon), w, step, cfg)))


def mamba_tensors(cfg, stem):
    heads, channels = cfg.mamba_heads, cfg.inner + 2 * cfg.groups * cfg.key_size
    return {
        "ssm_in": (stem + ".in_proj", [cfg.inner + channels + heads, cfg.hidden]),
        "ssm_conv1d": held(
            stem + ".conv1d", [channels, cfg.taps], exact=True, fresh=(0, 0.3), fresh_shape=[channels, 1, cfg.taps]
        ),
        "ssm_dt.bias": held(stem + ".dt_bias", [heads], fresh=(-4.6, 1)),
        "ssm_a": held(
            stem + ".A_log", [heads], negated_exp=True, fresh=(1.9, 0.5), gguf_suffix="", gguf_shape=[heads, 1]
        ),
        "ssm_d": held(stem + ".D", [heads], gguf_suffix="", gguf_shape=[heads, 1]),
        "ssm_norm": held(stem + ".norm", [cfg.inner], gguf_shape=[cfg.groups, cfg.inner // cfg.groups]),
        "ssm_out": held(stem + ".out_proj", [cfg.hidden, cfg.inner], adaptable=False),  # PEFT would refuse it
    }


def _expert_tensors(cfg):
    width = cfg.latent or cfg.hidden
    stacks = {"up": [cfg.experts, cfg.expert_ffn, width], "down": [cfg.experts, width, cfg.expert_ffn]}
    tensors = {
        "ffn_gate_inp": held("mixer.gate", [cfg.experts, cfg.hidden], exact=True),
        "exp_probs_b.bias": ("mixer.gate.e_score_correction_bias", [cfg.experts]),
        "ffn_latent_down": ("mixer.fc1_latent_proj", [width, cfg.hidden]),
        "ffn_latent_up": ("mixer.fc2_latent_proj", [cfg.hidden, width]),
    }
    for name, shape in stacks.items():
        tensors["ffn_%s_exps" % name] = held(
            ["mixer.experts.%%d.%s_proj" % name, "mixer.experts.%s_proj" % name], shape
        )
    return tensors | shared_expert_tensors(cfg, "mixer.shared_experts", cfg.shared_ffn)


def _tensors(cfg):
    common = common_tensors(cfg)
    renamed = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"]
    return (
        common
        | {name: ("mixer." + common[name][0].split(".")[1], common[name][1]) for name in renamed}
        | mamba_tensors(cfg, "mixer")
        | {
            "token_embd": held(["embeddings", "embedding"], [cfg.vocabulary, cfg.hidden], once=True),
            "output_norm": held("norm_f", [cfg.hidden], once=True),
            "attn_norm": ("norm", [cfg.hidden]),
        }
    )


_KINDS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "M": "M",
    "*": "*",
    "-": "-",
    "moe": "E",
    "E": "E",
}


def _kinds(cfg):
    """GGUF tells a layer's kind by which of its sizes are zero."""
    if cfg.gguf:
        sizes = zip(each_layer(cfg, "attention.head_count_kv", None), each_layer(cfg, "feed_forward_length", None))
        block = "E" if cfg.architecture == "nemotron_h_moe" else "-"
        return [block if ffn else "*" if kv_heads else "M" for kv_heads, ffn in sizes]
    key = "layers_block_type" if given(cfg, "layers_block_type") else "hybrid_override_pattern"
    return each_layer(extended(cfg, raw={key: _listed(cfg.raw)}), key, None, _KINDS)


def _listed(settings):
    return settings.get("layers_block_type") or list(settings.get("hybrid_override_pattern", "").elems())


def _with_experts(cfg):
    no_effect(cfg, "expert_shared_count")  # the width covers them all
    write(cfg, "expert_shared_count", 1)
    return extended(
        cfg,
        experts=count(cfg, "n_routed_experts", "expert_count", 8),
        expert_ffn=count(cfg, "moe_intermediate_size", "expert_feed_forward_length", 7688),
        shared_ffn=count(cfg, "moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length", 7688),
        latent=count(cfg, "moe_latent_size", "moe_latent_size", 0),
        routing=routing_settings(cfg, slots=2, normalised=not cfg.gguf, groups=expert_groups(cfg)),
    )


def _settings(checkpoint):
    settings = checkpoint.settings
    defaults = {"layers": len(_listed(settings)), "context": 4096, "epsilon": 1e-5, "kv_heads": 8}
    defaults["head_size"] = settings.get("attention_head_dim") or 128
    keys = {"epsilon": ("layer_norm_epsilon", "attention.layer_norm_rms_epsilon"), "layers": (None, "block_count")}
    keys["padding_token"] = None
    has_experts = any([_KINDS.get(kind) == "E" for kind in _listed(settings)])
    architecture = settings.get("general.architecture", "nemotron_h_moe" if has_experts else "nemotron_h")
    if architecture + ".attention.layer_norm_rms_epsilon" not in settings:
        keys["epsilon"] = ("layer_norm_epsilon", "attention.layer_norm_epsilon")
    by_layer = ["ffn", "heads", "kv_heads"]
    cfg = decoder_settings(checkpoint, architecture, defaults, keys, by_layer, gguf_qk="unchanged")
    cfg = without_draft_layers(checkpoint, cfg)
    for key in ["attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"]:
        write(cfg, key, cfg.epsilon)
    no_effect(cfg, "rope.*", "attention.layer_norm_epsilon")  # converters write them
    for key in ["use_bias", "mamba_proj_bias"]:
        require(cfg, key, False)
    for key in ["time_step_limit", "mamba_dt_limit"]:
        require(cfg, key, *NO_STEP_LIMIT)
    require(cfg, "mlp_hidden_act", "relu2")
    require(cfg, "mamba_hidden_act", "silu")
    require(cfg, "sliding_window")

    kinds = _kinds(cfg)
    write(cfg, "attention.head_count_kv", [cfg.kv_heads if kind == "*" else 0 for kind in kinds])
    cfg = _with_experts(cfg) if "E" in kinds else extended(cfg, expert_ffn=0)
    write(cfg, "feed_forward_length", [{"-": cfg.ffn, "E": cfg.expert_ffn}.get(kind, 0) for kind in kinds])
    if "E" in kinds and "-" in kinds:
        gguf_obstacle("it has feed-forward blocks both with and without experts")
    write(cfg, "attention.head_count", cfg.heads)
    heads = count(cfg, "mamba_num_heads", "ssm.time_step_rank", 128)
    return extended(
        cfg,
        kinds=kinds,
        mamba_heads=heads,
        inner=count(cfg, None, "ssm.inner_size", heads * count(cfg, "mamba_head_dim", None, 64)),
        key_size=count(cfg, "ssm_state_size", "ssm.state_size", 128),
        groups=count(cfg, "n_groups", "ssm.group_count", given(cfg, "mamba_n_groups", 8)),
        taps=count(cfg, "conv_kernel", "ssm.conv_kernel", given(cfg, "mamba_d_conv", 4)),
        conv_bias=flag(cfg, "use_conv_bias", None, given(cfg, "mamba_conv_bias", True)),
    )


def build(checkpoint):
    cfg = _settings(checkpoint)
    w = weight_finder(checkpoint, cfg, _tensors(cfg) | (_expert_tensors(cfg) if "E" in cfg.kinds else {}))
    inputs = entries(cfg, w)
    last_with_state = max([0] + [index for index, kind in enumerate(cfg.kinds) if kind in ["M", "*"]])
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, last_with_state=last_with_state)
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg)
