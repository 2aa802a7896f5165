"""LFM2 and LFM2.5, dense or with experts: a short gated convolution in most layers, and attention in the rest."""

load("lib/blocks.star", "convolved", "gated_experts", "gated_ffn", "rotated")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/experts.star", "SIGMOID", "routing_settings", "sigmoid_route")
load("lib/ops.star", "add", "causal_conv", "linear", "mul", "rms_norm", "silu")
load("lib/rope.star", "rope_angles", "rope_parameters")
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
load("lib/weights.star", "common_tensors", "held", "split", "weight_finder")

_WITH_EXPERTS = ["lfm2_moe", "lfm2moe"]
ARCHITECTURES = ["lfm2"] + _WITH_EXPERTS

# These repeat others, or say how training started.
NO_EFFECT = [
    "block_dim",
    "block_norm_eps",
    "conv_dim",
    "conv_dim_out",
    "num_heads",
    "*_init_scale",
    "*_use_xavier_init",
    "block_use_swiglu=true",
    "use_pos_enc=true",
    "conv_bias=false",
]

_DEFAULTS = {"kv_heads": 8, "context": 128000, "epsilon": 1e-5, "tied": True, "padding_token": 0}


def short_convolution(h, w, step, cfg):
    sizes = {"before": cfg.hidden, "after": cfg.hidden, "x": cfg.hidden}
    before, after, x = [linear(h, rows) for rows in split(w("shortconv.in_proj.weight"), sizes)]
    (mixed,) = convolved([named("gated", mul(before, x))], w("shortconv.conv.weight"), None, step.index, causal_conv)
    return linear(mul(after, mixed), w("shortconv.out_proj.weight"))


def attend(h, w, step, cfg):
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rotated(rms_norm(q, w("attn_q_norm"), cfg.epsilon), rms_norm(k, w("attn_k_norm"), cfg.epsilon), step, cfg)
    return linear(step.attend(q, k, v), w("attn_output"))


def layer(x, w, step, cfg):
    mixer = attend if cfg.attends[step.index] else short_convolution
    x = step.keep(named("attended", add(x, mixer(rms_norm(x, w("attn_norm"), cfg.epsilon), w, step, cfg))))
    h = rms_norm(x, w("ffn_norm"), cfg.epsilon)
    if step.index < cfg.dense_layers:
        return add(x, gated_ffn(h, w, silu))
    chosen, shares = sigmoid_route(h, w, w("exp_probs_b.bias") if cfg.has_expert_bias else None, cfg.routing)
    return add(x, gated_experts(h, chosen, shares, w, silu))


def _tensors(cfg):
    common = common_tensors(cfg)
    tensors = common | {
        "token_embd_norm": held("embedding_norm", [cfg.hidden], once=True),
        "attn_norm": ("operator_norm", [cfg.hidden]),
        "attn_q_norm": ("self_attn.q_layernorm", [cfg.head_size]),
        "attn_k_norm": ("self_attn.k_layernorm", [cfg.head_size]),
        "attn_output": ("self_attn.out_proj", common["attn_output"][1]),
        "shortconv.in_proj.weight": ("conv.in_proj", [3 * cfg.hidden, cfg.hidden]),
        "shortconv.conv.weight": held(
            "conv.conv", [cfg.hidden, cfg.taps], exact=True, fresh=(0, 0.3), fresh_shape=[cfg.hidden, 1, cfg.taps]
        ),
        "shortconv.out_proj.weight": ("conv.out_proj", [cfg.hidden, cfg.hidden]),
        "ffn_norm": ("ffn_norm", [cfg.hidden]),
        "ffn_gate_inp": held("feed_forward.gate", [cfg.experts, cfg.hidden], exact=True),
        "exp_probs_b.bias": ("feed_forward.expert_bias", [cfg.experts]),
    }
    for name, stem in [("gate", "w1"), ("up", "w3"), ("down", "w2")]:
        tensors["ffn_" + name] = ("feed_forward." + stem, common["ffn_" + name][1])
        shape = [cfg.hidden, cfg.expert_ffn] if name == "down" else [cfg.expert_ffn, cfg.hidden]
        stems = ["feed_forward.experts.%d." + stem, "feed_forward.experts.%s_proj" % name]
        tensors["ffn_%s_exps" % name] = held(stems, [cfg.experts] + shape)
    return tensors


def _adjusted_ffn(cfg):
    """A dense model states a width that is still to be cut to two thirds, scaled and rounded up."""
    width = count(cfg, "block_ff_dim", None, cfg.ffn)
    no_effect(cfg, "block_ffn_dim_multiplier", "block_multiple_of")
    if not flag(cfg, "block_auto_adjust_ff_dim", None, True):
        return width
    width = 2 * width // 3
    if cfg.raw.get("block_ffn_dim_multiplier", 1) == None:
        return width
    unit = count(cfg, "block_multiple_of", None, 256)
    return -(-int(number(cfg, "block_ffn_dim_multiplier", None, 1) * width) // unit) * unit


def _attending_layers(cfg):
    if cfg.gguf:
        return [heads > 0 for heads in each_layer(cfg, "attention.head_count_kv", None)]
    listed = given(cfg, "full_attn_idxs", range(cfg.layers))
    usual = ["full_attention" if index in listed else "conv" for index in range(cfg.layers)]
    return each_layer(cfg, "layer_types", usual, {"full_attention": True, "conv": False})


def _with_experts(cfg):
    require(cfg, "expert_gating_func", write(cfg, "expert_gating_func", SIGMOID))
    cfg = extended(
        cfg,
        dense_layers=count_or_zero(cfg, "num_dense_layers", "leading_dense_block_count", 2),
        experts=count(cfg, "num_experts", "expert_count", 32),
        expert_ffn=count(cfg, "moe_intermediate_size", "expert_feed_forward_length", 1792),
        has_expert_bias=flag(cfg, "use_expert_bias", None, True),
        routing=routing_settings(cfg, slots=4, epsilon=1e-6),
    )
    if not cfg.has_expert_bias or not cfg.routing.normalised or cfg.routing.factor != 1:
        gguf_obstacle("it lacks use_expert_bias or norm_topk_prob, or has a routed_scaling_factor")
    return cfg


def build(checkpoint):
    has_experts = (
        checkpoint.settings.get("model_type") or checkpoint.settings["general.architecture"]
    ) in _WITH_EXPERTS
    defaults = _DEFAULTS | {"ffn": 7168 if has_experts else 12288}
    keys = {"epsilon": ("norm_eps", "attention.layer_norm_rms_epsilon")}
    architecture = "lfm2moe" if has_experts else "lfm2"
    cfg = decoder_settings(checkpoint, architecture, defaults, keys, by_layer=["kv_heads"], gguf_qk="unchanged")
    cfg = extended(
        cfg,
        tied=flag(cfg, "tie_embedding", None, cfg.tied),
        attends=_attending_layers(cfg),
        taps=count(cfg, "conv_L_cache", "shortconv.l_cache", 3),
    )
    write(cfg, "attention.head_count_kv", [cfg.kv_heads if attends else 0 for attends in cfg.attends])
    if has_experts:
        cfg = _with_experts(cfg)
    else:
        ffn = write(cfg, "feed_forward_length", cfg.ffn if cfg.gguf else _adjusted_ffn(cfg))
        cfg = extended(cfg, ffn=ffn, dense_layers=cfg.layers, experts=0, expert_ffn=0)

    w = weight_finder(checkpoint, cfg, _tensors(cfg))
    angles = rope_angles(checkpoint, cfg, rope_parameters(cfg, rope_theta=1000000))
    inputs = entries(cfg, w)
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, rotations=named("rotations", angles(inputs.positions)))
    logits(rms_norm(x, w("token_embd_norm"), cfg.epsilon), w, cfg)
