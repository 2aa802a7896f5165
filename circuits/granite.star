"""Granite 3 and 4: Llama with four multipliers, and maybe experts, a shared expert, and Mamba2 in most layers."""

load("lib/blocks.star", "expert_ffn", "gated_ffn", "has_biases", "projected", "rotated")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/ops.star", "add", "linear", "rms_norm", "scale", "silu")
load("lib/rope.star", "rope_angles")
load(
    "lib/settings.star",
    "count",
    "count_or_zero",
    "decoder_settings",
    "each_layer",
    "extended",
    "flag",
    "given",
    "no_effect",
    "number",
    "require",
    "write",
)
load("lib/weights.star", "common_tensors", "held", "weight_finder")
load("nemotron_h.star", "NO_STEP_LIMIT", "mamba", "mamba_tensors")

ARCHITECTURES = ["granite", "granitemoe", "granitemoehybrid", "granitehybrid"]
NO_EFFECT = ["init_method", 'normalization_function="rmsnorm"', "mamba_chunk_size"]

_RECURS = {"mamba": True, "linear_attention": True, "attention": False, "full_attention": False}


def attend(h, w, step, cfg):
    q, k, v = [projected(h, w, name, cfg.attention_bias) for name in ["attn_q", "attn_k", "attn_v"]]
    if step.rotations:
        q, k = rotated(q, k, step, cfg)
    return projected(step.attend(q, k, v), w, "attn_output", cfg.attention_bias)


def feed_forward(h, w, cfg):
    if not cfg.experts:
        return gated_ffn(h, w, silu, biased=cfg.mlp_bias)
    routed = expert_ffn(h, linear(h, w("ffn_gate_inp")), w, silu, cfg.slots, renormalise=True)
    return add(routed, gated_ffn(h, w, silu, "_shexp")) if cfg.shared_ffn else routed


def layer(x, w, step, cfg):
    mixer = mamba if cfg.recurrent[step.index] else attend
    mixed = mixer(rms_norm(x, w("attn_norm"), cfg.epsilon), w, step, cfg)
    x = step.keep(named("attended", add(x, scale(mixed, cfg.residual))))
    return add(x, scale(feed_forward(rms_norm(x, w("ffn_norm"), cfg.epsilon), w, cfg), cfg.residual))


def _shared_tensors(cfg, suffix):
    """In a model without experts, GGUF has these as the usual feed-forward block."""
    size = cfg.shared_ffn

    def half(first):
        rows = lambda whole: rows_of(whole, [(first, first + size)], [size, cfg.hidden])
        return held("shared_mlp.input_linear", [size, cfg.hidden], view=rows, fresh_shape=[2 * size, cfg.hidden])

    return {
        "ffn_gate" + suffix: half(0),
        "ffn_up" + suffix: half(size),
        "ffn_down" + suffix: ("shared_mlp.output_linear", [cfg.hidden, size]),
    }


def _tensors(cfg):
    inward, outward = [cfg.experts, cfg.ffn, cfg.hidden], [cfg.experts, cfg.hidden, cfg.ffn]
    tensors = common_tensors(cfg) | {
        "ffn_gate_inp": held(
            ["block_sparse_moe.router.layer", "block_sparse_moe.router"], [cfg.experts, cfg.hidden], exact=True
        ),
        "ffn_gate_exps": held("block_sparse_moe.experts.gate_proj", inward),
        "ffn_up_exps": held("block_sparse_moe.experts.up_proj", inward),
        "ffn_down_exps": held(["block_sparse_moe.output_linear", "block_sparse_moe.experts.down_proj"], outward),
    }
    if cfg.shared_ffn:
        tensors |= _shared_tensors(cfg, "_shexp" if cfg.experts else "")
    return tensors | (mamba_tensors(cfg, "mamba") if any(cfg.recurrent) else {})


def _architecture(settings):
    """GGUF names a model by the layers that it has, whatever its class."""
    kind = settings.get("model_type")
    if kind == None:
        return settings["general.architecture"]
    if kind == "granitemoehybrid" and any([_RECURS.get(each) for each in settings.get("layer_types") or ["mamba"]]):
        return "granitehybrid"
    return "granitemoe" if kind != "granite" and settings.get("num_local_experts", 8) else "granite"


def _with_mamba(cfg):
    require(cfg, "mamba_proj_bias", False)
    require(cfg, "time_step_limit", *NO_STEP_LIMIT)
    heads = count(cfg, "mamba_n_heads", "ssm.time_step_rank", 128)
    inner = count(cfg, None, "ssm.inner_size", cfg.hidden * count(cfg, "mamba_expand", None, 2))
    require(cfg, "mamba_d_head", "auto", inner // heads)
    write(cfg, "attention.head_count_kv", [0 if recurs else cfg.kv_heads for recurs in cfg.recurrent])
    return extended(
        cfg,
        mamba_heads=heads,
        inner=inner,
        key_size=count(cfg, "mamba_d_state", "ssm.state_size", 256),
        groups=count(cfg, "mamba_n_groups", "ssm.group_count", 1),
        taps=count(cfg, "mamba_d_conv", "ssm.conv_kernel", 4),
        conv_bias=flag(cfg, "mamba_conv_bias", None, True),
    )


def _settings(checkpoint):
    kind = checkpoint.settings.get("model_type")
    architecture = _architecture(checkpoint.settings)
    biases = ["attention_bias"] + (["mlp_bias"] if kind == "granite" else [])
    defaults = {"context": 2048, "epsilon": 1e-6}
    cfg = decoder_settings(checkpoint, architecture, defaults, by_layer=["kv_heads"], gguf_qk="permuted", own=biases)

    recurrent, uses_rope, shared_ffn = [False] * cfg.layers, True, 0
    if cfg.gguf:
        recurrent = [heads == 0 for heads in each_layer(cfg, "attention.head_count_kv", cfg.kv_heads)]
        uses_rope = flag(cfg, None, "rope.scaling.finetuned", True)
        shared_ffn = count(cfg, None, "expert_shared_feed_forward_length", 0)
    elif kind == "granitemoehybrid":
        recurrent = each_layer(cfg, "layer_types", "mamba", _RECURS)
        require(cfg, "position_embedding_type", "rope", "nope")
        uses_rope = write(cfg, "rope.scaling.finetuned", given(cfg, "position_embedding_type") == "rope")
        shared_ffn = count(cfg, "shared_intermediate_size", "expert_shared_feed_forward_length", 1024)

    experts = 0 if kind == "granite" else count_or_zero(cfg, "num_local_experts", "expert_count", 8)
    slots = (
        0 if kind == "granite" else count_or_zero(cfg, "num_experts_per_tok", "expert_used_count", 2 if experts else 0)
    )
    if not experts and shared_ffn:
        shared_ffn = write(cfg, "feed_forward_length", cfg.ffn if cfg.gguf else shared_ffn)
    write(cfg, "attention.head_count_kv", cfg.kv_heads)
    cfg = extended(
        cfg,
        recurrent=recurrent,
        uses_rope=uses_rope,
        experts=experts,
        slots=slots,
        shared_ffn=shared_ffn,
        attention_bias=has_biases(cfg, "attention_bias"),
        mlp_bias=has_biases(cfg, "mlp_bias"),
        scale=number(cfg, "attention_multiplier", "attention.scale", cfg.scale if cfg.gguf else 1),
        residual=number(cfg, "residual_multiplier", "residual_scale", 1),
    )
    if any(recurrent):
        return _with_mamba(cfg)
    no_effect(cfg, "mamba_*", "ssm.*", "time_step_limit")
    return cfg


def build(checkpoint):
    cfg = _settings(checkpoint)
    w = weight_finder(checkpoint, cfg, _tensors(cfg))
    inputs = entries(cfg, w, embedding_scale=number(cfg, "embedding_multiplier", "embedding_scale", 1))
    angles = rope_angles(checkpoint, cfg)
    rotations = named("rotations", angles(inputs.positions)) if cfg.uses_rope else None
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, rotations=rotations)

    # Dividing the last rows costs less than dividing the logits.
    divisor = number(cfg, "logits_scaling", "logit_scale", 1)
    logits(scale(rms_norm(x, w("output_norm"), cfg.epsilon), 1 / divisor), w, cfg)
