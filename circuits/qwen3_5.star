"""Qwen3.5: gated DeltaNet in most layers, and gated attention with partial RoPE in the rest."""

load("lib/blocks.star", "convolved", "expert_ffn", "expert_tensors", "gated_ffn")
load("lib/decoder.star", "decoder", "entries", "layers", "logits")
load("lib/draft_head.star", "draft_entry", "joined_linear", "previous_rows", "side_checkpoint", "without_draft_layers")
load("lib/experts.star", "shared_expert_tensors")
load(
    "lib/ops.star",
    "add",
    "attention",
    "gated_delta",
    "kv_append",
    "kv_cache",
    "linear",
    "mul",
    "recurrent_state",
    "rms_norm",
    "rope",
    "scale_rows",
    "select_rows",
    "sigmoid",
    "silu",
)
load("lib/qwen_images.star", "interleaved_axes", "on_a_grid")
load("lib/rope.star", "rope_angles", "rope_parameters")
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
load("lib/vision.star", "sees")
load("lib/weights.star", "common_tensors", "held", "part", "split", "weight_finder")
load("qwen3_vision.star", "encoder", vision_settings="settings")

# Each model_type's architecture in GGUF. Qwen3-Next is the same model with experts, under other layouts.
_IN_GGUF = {
    "qwen3_5": "qwen35",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe": "qwen35moe",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_next": "qwen3next",
}

ARCHITECTURES = _IN_GGUF.keys() + [
    "qwen35",
    "qwen35moe",
    "qwen3next",
    "qwen35+qwen3vl_merger",
    "qwen35moe+qwen3vl_merger",
]
OPTIONAL_ENCODERS = ARCHITECTURES
NO_EFFECT = ["mamba_ssm_dtype", "language_model_only", "mtp_*", "mlp_only_layers=[]", 'output_gate_type="swish"']


def gated_attention(h, w, step, cfg):
    # Each head's rows are its query, and then its gate.
    both, size = w("attn_q"), cfg.head_size
    q, gate = [
        linear(
            h, part(name, both, [((2 * head + half) * size, (2 * head + half + 1) * size) for head in range(cfg.heads)])
        )
        for half, name in enumerate(["attn_query", "attn_query_gate"])
    ]
    k, v = [linear(h, w(name)) for name in ["attn_k", "attn_v"]]
    q, k = rms_norm(q, w("attn_q_norm"), cfg.epsilon), rms_norm(k, w("attn_k_norm"), cfg.epsilon)
    q = named("rope_q", rope(q, step.rotations, size, adjacent=False))
    k = named("rope_k", rope(k, step.rotations, size, adjacent=False))
    mixed = attention(q, kv_append(step.cache(), k, v), cfg.scale)
    return linear(mul(mixed, sigmoid(gate)), w("attn_output"))


def _by_key_head(whole, cfg, sizes):
    """The parts of a matrix that has rows of each of `sizes` for one key head, and then for the next."""
    stride, first, parts = whole.shape[0] // cfg.key_heads, 0, []
    for name, size in sizes.items():
        parts.append(part(name, whole, [(start, start + size) for start in range(first, whole.shape[0], stride)]))
        first += size
    return parts


def _delta_matrices(w, cfg):
    """Those that give q, k, v, the gate, the steps and the strengths."""
    keys, values = cfg.key_heads * cfg.key_size, cfg.value_heads * cfg.value_size
    sharing = cfg.value_heads // cfg.key_heads
    fused = w("ssm_in", optional=cfg.gguf) if cfg.is_next else None
    if fused:
        own_values = sharing * cfg.value_size
        matrices = _by_key_head(
            fused, cfg, {"q": cfg.key_size, "k": cfg.key_size, "v": own_values, "attn_gate": own_values}
        )
    else:
        matrices = split(w("attn_qkv"), {"q": keys, "k": keys, "v": values}) + [w("attn_gate")]
    if cfg.is_next:
        strengths, steps = _by_key_head(w("ssm_ba"), cfg, {"ssm_beta": sharing, "ssm_alpha": sharing})
        return matrices + [steps, strengths]
    return matrices + [w("ssm_alpha"), w("ssm_beta")]


def delta_net(h, w, step, cfg):
    q, k, v, gate, steps, strengths = [linear(h, rows) for rows in _delta_matrices(w, cfg)]
    q, k, v = convolved([q, k, v], w("ssm_conv1d"), None, step.index)
    memory = recurrent_state("memory.%d" % step.index, [cfg.value_heads, cfg.key_size, cfg.value_size])
    tiled = cfg.gguf and not cfg.is_next
    read = gated_delta(q, k, v, steps, w("ssm_dt.bias"), w("ssm_a"), strengths, memory, epsilon=1e-6, tiled=tiled)
    return linear(mul(silu(gate), rms_norm(read, w("ssm_norm"), cfg.epsilon)), w("ssm_out"))


def feed_forward(h, w, cfg):
    if not cfg.experts:
        return gated_ffn(h, w, silu)
    routed = expert_ffn(h, linear(h, w("ffn_gate_inp")), w, silu, cfg.slots, cfg.renormalise)
    return add(routed, scale_rows(gated_ffn(h, w, silu, "_shexp"), sigmoid(linear(h, w("ffn_gate_inp_shexp")))))


def layer(x, w, step, cfg):
    mixer = delta_net if cfg.recurrent[step.index] else gated_attention
    x = step.keep(named("attended", add(x, mixer(rms_norm(x, w("attn_norm"), cfg.epsilon), w, step, cfg))))
    return add(x, feed_forward(rms_norm(x, w("post_attention_norm"), cfg.epsilon), w, cfg))


def _mtp_layer(inputs, hidden, w, cache, angles, cfg):
    """The head for multi-token prediction: one layer with attention, on a token and the hidden row before it."""
    section("draft head")
    token, before = rms_norm(inputs.x, w("enorm"), cfg.epsilon), rms_norm(hidden, w("hnorm"), cfg.epsilon)
    keep = lambda rows: select_rows(rows, inputs.wanted)
    step = struct(index=0, cache=lambda: cache, keep=keep, rotations=angles(inputs.positions))
    return layer(joined_linear(token, before, w("eh_proj")), w, step, extended(cfg, recurrent=[False]))


def _decoder_with_mtp(cfg, w, own, angles, main_angles):
    """The head knows no grid: it takes `angles` of time alone."""
    inputs = entries(cfg, w)
    rotations = named("rotations", main_angles(inputs.positions))
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, last_with_state=cfg.layers, rotations=rotations)
    hidden = rms_norm(x, w("output_norm"), cfg.epsilon)
    kept = select_rows(hidden, inputs.wanted)
    logits(kept, w, cfg)
    output("hidden", kept)

    # Every step fills the head's cache, which so depends on the tokens alone. The rest of that layer is pruned.
    cache = kv_cache("cache.draft", cfg.kv_heads, cfg.head_size)
    _mtp_layer(inputs, previous_rows(hidden), own, cache, angles, cfg)

    inputs = draft_entry(cfg)
    x = _mtp_layer(inputs, inputs.hidden, own, cache, angles, cfg)
    hidden = rms_norm(x, own("shared_head_norm", optional=True) or w("output_norm"), cfg.epsilon)
    output("logits", linear(hidden, own("shared_head_head", optional=True) or w("output")))
    output("hidden", hidden)


def _mtp_weights(checkpoint, cfg, tensors, norms_plus):
    """Gives the head's w(name), or None if the checkpoint has no head."""
    side = side_checkpoint(checkpoint, "" if cfg.gguf else "mtp.", checkpoint.container, checkpoint.settings)
    once, vector = not cfg.gguf, [cfg.hidden]
    own = {
        "nextn.eh_proj.weight": held("fc", [cfg.hidden, 2 * cfg.hidden], once=once),
        "nextn.enorm.weight": held("pre_fc_norm_embedding", vector, once=once, plus=norms_plus),
        "nextn.hnorm.weight": held("pre_fc_norm_hidden", vector, once=once, plus=norms_plus),
        "nextn.shared_head_norm.weight": held("norm", vector, once=once, plus=norms_plus),
        "nextn.shared_head_head.weight": held("lm_head", [cfg.vocabulary, cfg.hidden], once=once),
    }
    w, index = weight_finder(side, cfg, tensors | own, root=""), cfg.layers if cfg.gguf else 0
    if not w("nextn.enorm.weight", index, optional=True):
        return None
    return lambda name, **how: w("nextn.%s.weight" % name if "nextn.%s.weight" % name in own else name, index, **how)


def _norms_plus(checkpoint):
    """Most norms count as 1 + w. MLX saves them with the 1 added, and itself tells so by the shape of the convolutions."""
    shapes = [tensor["shape"] for name, tensor in checkpoint.tensors.items() if name.endswith(".conv1d.weight")]
    return 0 if any([len(shape) == 3 and shape[1] > shape[2] for shape in shapes]) else 1


def _tensors(cfg, norms_plus):
    heads, keys, values = cfg.value_heads, 2 * cfg.key_heads * cfg.key_size, cfg.value_heads * cfg.value_size

    def tiled(size, after=0):
        """Safetensors keeps together the value heads that share a key head. GGUF deals them out in turn."""
        if cfg.is_next:
            return None
        sharing = heads // cfg.key_heads
        old = lambda new: new % cfg.key_heads * sharing + new // cfg.key_heads
        return lambda: list(range(after)) + [after + old(at // size) * size + at % size for at in range(heads * size)]

    experts = expert_tensors(cfg, "mlp.gate", "mlp.experts") | shared_expert_tensors(cfg, "mlp.shared_expert", cfg.ffn)
    return (
        common_tensors(cfg, norms_plus)
        | experts
        | {
            "ffn_gate_inp_shexp": held("mlp.shared_expert_gate", [1, cfg.hidden], exact=True, gguf_shape=[cfg.hidden]),
            "ssm_in": ("linear_attn.in_proj_qkvz", [keys + 2 * values, cfg.hidden]),
            "ssm_ba": ("linear_attn.in_proj_ba", [2 * heads, cfg.hidden]),
            "attn_q": ("self_attn.q_proj", [2 * cfg.heads * cfg.head_size, cfg.hidden]),
            "post_attention_norm": held("post_attention_layernorm", [cfg.hidden], plus=norms_plus),
            "attn_qkv": held(
                "linear_attn.in_proj_qkv", [keys + values, cfg.hidden], gguf_rows=tiled(cfg.value_size, keys)
            ),
            "attn_gate": held("linear_attn.in_proj_z", [values, cfg.hidden], gguf_rows=tiled(cfg.value_size)),
            "ssm_alpha": held("linear_attn.in_proj_a", [heads, cfg.hidden], gguf_rows=tiled(1)),
            "ssm_beta": held("linear_attn.in_proj_b", [heads, cfg.hidden], gguf_rows=tiled(1)),
            "ssm_conv1d": held(
                "linear_attn.conv1d",
                [keys + values, cfg.taps],
                exact=True,
                fresh=(0, 0.3),
                fresh_shape=[keys + values, 1, cfg.taps],
                gguf_rows=tiled(cfg.value_size, keys),
            ),
            "ssm_dt.bias": held("linear_attn.dt_bias", [heads], fresh=(-4.6, 1), gguf_columns=tiled(1)),
            "ssm_a": held(
                "linear_attn.A_log", [heads], negated_exp=True, fresh=(1.9, 0.5), gguf_suffix="", gguf_columns=tiled(1)
            ),
            "ssm_norm": ("linear_attn.norm", [cfg.value_size]),
            "ssm_out": held("linear_attn.out_proj", [cfg.hidden, values], gguf_columns=tiled(cfg.value_size)),
        }
    )


_RECURS = {"linear_attention": True, "full_attention": False, True: True, False: False}


def _common_settings(checkpoint):
    architecture = checkpoint.settings.get("general.architecture") or _IN_GGUF.get(
        checkpoint.settings["model_type"], "qwen35"
    )
    defaults = {"context": 32768, "epsilon": 1e-6, "head_size": 256, "kv_heads": 4}
    if architecture == "qwen35":
        cfg = decoder_settings(checkpoint, architecture, defaults, gguf_qk="unchanged")
        return extended(cfg, is_next=False, experts=0, expert_ffn=0)

    # Every layer has experts, so the only feed-forward block is the shared one.
    keys = {"ffn": ("shared_expert_intermediate_size", "expert_shared_feed_forward_length")}
    cfg = decoder_settings(checkpoint, architecture, defaults | {"kv_heads": 2, "ffn": 512}, keys, gguf_qk="unchanged")
    no_effect(cfg, "intermediate_size", "feed_forward_length", "decoder_sparse_step=1", "norm_topk_prob=true")
    write(cfg, "feed_forward_length", cfg.ffn)
    is_next = architecture == "qwen3next"
    renormalise = flag(cfg, "norm_topk_prob", None, True) if is_next else True
    if not renormalise:
        gguf_obstacle("its norm_topk_prob is false")
    return extended(
        cfg,
        is_next=is_next,
        renormalise=renormalise,
        experts=count(cfg, "num_experts", "expert_count", 512 if is_next else 256),
        slots=count(cfg, "num_experts_per_tok", "expert_used_count", 10 if is_next else 8),
        expert_ffn=count(cfg, "moe_intermediate_size", "expert_feed_forward_length", 512),
    )


def build(checkpoint):
    cfg = without_draft_layers(checkpoint, _common_settings(checkpoint))
    interval = count(cfg, "full_attention_interval", "full_attention_interval", 4)
    usual = [(index + 1) % interval != 0 for index in range(cfg.layers)]
    recurrent = each_layer(cfg, "attention.recurrent_layers" if cfg.gguf else "layer_types", usual, _RECURS)
    key_size = count(cfg, "linear_key_head_dim", "ssm.state_size", 128)
    cfg = extended(
        cfg,
        recurrent=write(cfg, "attention.recurrent_layers", recurrent),
        taps=count(cfg, "linear_conv_kernel_dim", "ssm.conv_kernel", 4),
        key_heads=count(cfg, "linear_num_key_heads", "ssm.group_count", 16),
        value_heads=count(cfg, "linear_num_value_heads", "ssm.time_step_rank", 32),
        key_size=key_size,
        value_size=count(cfg, "linear_value_head_dim", None, key_size if cfg.gguf else 128),
    )
    require(cfg, "ssm.inner_size", write(cfg, "ssm.inner_size", cfg.value_heads * cfg.value_size))
    require(cfg, "attn_output_gate", True)
    if cfg.value_size != cfg.key_size:
        gguf_obstacle("its DeltaNet keys and values differ in size")

    # Text has one position on every axis of M-RoPE, so the sections change nothing.
    parameters = rope_parameters(cfg, partial_rotary_factor=0.25)
    write(
        cfg,
        "rope.dimension_sections",
        (given(cfg, "rope.dimension_sections", parameters.get("mrope_section", [11, 11, 10])) + [0])[:4],
    )
    angles = rope_angles(checkpoint, cfg, parameters, partial=True)
    images, main_angles = None, angles
    if sees(checkpoint):
        images = vision_settings(checkpoint, cfg, has_deepstack=False)
        axes = interleaved_axes(cfg, parameters, [11, 11, 10])
        main_angles = on_a_grid(rope_angles(checkpoint, cfg, parameters, partial=True, axes=axes), cfg)
    norms_plus = _norms_plus(checkpoint)
    tensors = _tensors(cfg, norms_plus)
    w = weight_finder(checkpoint, cfg, tensors, sees=images != None)
    head = _mtp_weights(checkpoint, cfg, tensors, norms_plus) if checkpoint.speculates else None
    if head:
        _decoder_with_mtp(cfg, w, head, angles, main_angles)
    else:
        decoder(cfg, w, main_angles, layer)
    if images:
        encoder(checkpoint, images, cfg)
