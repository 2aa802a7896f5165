"""Gemma 4: Gemma 3 with sizes that vary by layer, shared caches, an input for each layer, and maybe experts."""

load("gemma3.star", "DEFAULTS", "rotations_by_kind", "sandwich_tensors", "window_settings")
load("gemma4_vision.star", "encoder", vision_settings="settings")
load("lib/blocks.star", "expert_ffn", "expert_tensors", "gated_ffn")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/draft_head.star", "draft_entry", "joined_linear", "side_checkpoint")
load(
    "lib/ops.star",
    "add",
    "attention",
    "columns",
    "embedding",
    "gelu_tanh",
    "kv_append",
    "linear",
    "mul",
    "plain_rms_norm",
    "rms_norm",
    "rope",
    "scale",
    "select_rows",
    "spread_rows",
)
load(
    "lib/settings.star",
    "count",
    "decoder_settings",
    "each_layer",
    "extended",
    "flag",
    "given",
    "head_size",
    "no_effect",
    "positive",
    "refuse_unread",
    "require",
    "write",
)
load("lib/vision.star", "sees")
load("lib/weights.star", "held", "weight_finder")

# The 12B has no inputs by layer, and takes images without an encoder. Only its text runs.
_UNIFIED = ["gemma4_unified", "gemma4_unified_text"]

ARCHITECTURES = ["gemma4", "gemma4_text", "gemma4+gemma4v"] + _UNIFIED
ASSISTANTS = ["gemma4_assistant", "gemma4-assistant"]

# These count only beside another setting, or repeat one. The processor says how many tokens an image takes.
NO_EFFECT = [
    "global_head_dim",
    "num_global_key_value_heads",
    "vocab_size_per_layer_input",
    "num_experts",
    "max_position_embeddings",
    "vision_soft_tokens_per_image",
    "default_output_length",
    "image_seq_length",
    "video_seq_length",
]


def attend(h, w, step, cfg):
    slides = cfg.slides[step.index]
    size, turns = cfg.head_sizes[slides], step.rotations[slides]
    joined = step.joined if slides else None
    q = rms_norm(linear(h, w("attn_q")), w("attn_q_norm"), cfg.epsilon)
    if step.index >= cfg.own_caches:
        # Only the wanted rows are left by now. They go back to their places, which tell attention their positions.
        for name in ["attn_k", "attn_v", "attn_k_norm"]:
            w(name, unused=True)
        q = named("rope_q", rope(spread_rows(q, step.wanted), turns, size, adjacent=False))
        return select_rows(attention(q, step.latest_cache[slides], 1, joined=joined), step.wanted)

    k = linear(h, w("attn_k"))
    values = w("attn_v", optional=not slides and cfg.keys_may_be_values)
    v = plain_rms_norm(linear(h, values) if values else k, size, cfg.epsilon)
    q = named("rope_q", rope(q, turns, size, adjacent=False))
    k = named("rope_k", rope(rms_norm(k, w("attn_k_norm"), cfg.epsilon), turns, size, adjacent=False))
    cache = step.cache(cfg.window if slides else None, cfg.layer_kv_heads[step.index], size)
    step.declared[slides] = cache
    step.latest_cache[slides] = kv_append(cache, k, v)
    return attention(q, step.latest_cache[slides], 1, joined=joined)


def layer(x, w, step, cfg):
    def norm(rows, name):
        return rms_norm(rows, w(name), cfg.epsilon)

    mixed = attend(norm(x, "attn_norm"), w, step, cfg)
    x = step.keep(named("attended", add(x, norm(linear(mixed, w("attn_output")), "post_attention_norm"))))

    y = gated_ffn(norm(x, "ffn_norm"), w, gelu_tanh)
    if cfg.experts:
        scores = linear(
            scale(named("routed", norm(x, "ffn_gate_inp.scale")), power(cfg.hidden, -0.5)), w("ffn_gate_inp")
        )
        routed = expert_ffn(norm(x, "pre_ffw_norm_2"), scores, w, gelu_tanh, cfg.slots, True, w("ffn_down_exps.scale"))
        y = add(norm(y, "post_ffw_norm_1"), norm(routed, "post_ffw_norm_2"))
    x = add(x, norm(y, "post_ffw_norm"))

    if cfg.side_size:
        sides = select_rows(step.sides, step.wanted) if step.index >= cfg.own_caches - 1 else step.sides
        gated = mul(gelu_tanh(linear(x, w("inp_gate"))), columns(sides, step.index * cfg.side_size, cfg.side_size))
        x = add(x, norm(linear(gated, w("proj")), "post_norm"))
    factor = w("layer_output_scale", optional=cfg.gguf)
    return scale(x, read(factor)[0] if factor else 1)


def side_inputs(inputs, w, cfg):
    """Every layer's own input, side by side: from the token, and from its embedding."""
    looked_up = scale(embedding(inputs.tokens, w("per_layer_token_embd")), power(cfg.side_size, 0.5))
    projected = scale(linear(inputs.x, w("per_layer_model_proj")), power(cfg.hidden, -0.5))
    return named(
        "sides", scale(add(rms_norm(projected, w("per_layer_proj_norm"), cfg.epsilon), looked_up), power(2, -0.5))
    )


def _tensors(cfg, index):
    own = extended(
        cfg, head_size=cfg.head_sizes[cfg.slides[index]], kv_heads=cfg.layer_kv_heads[index], ffn=cfg.layer_ffn[index]
    )
    sides = cfg.layers * cfg.side_size
    return (
        sandwich_tensors(own, plus=0)
        | expert_tensors(cfg, "router.proj", "experts")
        | {
            "per_layer_token_embd": held("embed_tokens_per_layer", [cfg.vocabulary, sides], once=True),
            "per_layer_model_proj": held("per_layer_model_projection", [sides, cfg.hidden], once=True),
            "per_layer_proj_norm": held("per_layer_projection_norm", [cfg.side_size], once=True),
            "inp_gate": ("per_layer_input_gate", [cfg.side_size, cfg.hidden]),
            "proj": ("per_layer_projection", [cfg.hidden, cfg.side_size]),
            "post_norm": ("post_per_layer_input_norm", [cfg.hidden]),
            "layer_output_scale": ("layer_scalar", [1]),
            "ffn_gate_inp.scale": ("router.scale", [cfg.hidden]),
            "ffn_down_exps.scale": ("router.per_expert_scale", [cfg.experts]),
            "pre_ffw_norm_2": ("pre_feedforward_layernorm_2", [cfg.hidden]),
            "post_ffw_norm_1": ("post_feedforward_layernorm_1", [cfg.hidden]),
            "post_ffw_norm_2": ("post_feedforward_layernorm_2", [cfg.hidden]),
        }
    )


def _full_layers(cfg):
    """The head size and the KV heads of the layers that do not slide, in either spelling of config.json."""
    if given(cfg, "per_layer_config") == None:
        kv_heads = given(cfg, "num_global_key_value_heads") if cfg.keys_may_be_values else None
        return given(cfg, "global_head_dim", 512), kv_heads or cfg.kv_heads
    overrides = {int(index): own for index, own in given(cfg, "per_layer_config").items()}
    full = overrides.get(cfg.layers - 1, {})
    alike = [overrides.get(index, {}) == ({} if cfg.slides[index] else full) for index in range(cfg.layers)]
    if not all(alike) or [key for key in full if key not in ["head_dim", "num_key_value_heads"]]:
        fail("per_layer_config = %r is not implemented" % overrides)
    return full.get("head_dim", cfg.head_size), full.get("num_key_value_heads", cfg.kv_heads)


def _layer_sizes(cfg):
    if cfg.gguf:
        sizes = {False: cfg.head_size, True: given(cfg, "attention.key_length_swa")}
        kv_heads, ffn = [each_layer(cfg, key, None) for key in ["attention.head_count_kv", "feed_forward_length"]]
    else:
        full_size, full_heads = _full_layers(cfg)
        sizes = {False: full_size, True: cfg.head_size}
        kv_heads = [
            cfg.kv_heads if slides else positive("num_global_key_value_heads", full_heads) for slides in cfg.slides
        ]
        doubles = flag(cfg, "use_double_wide_mlp", None, False)
        ffn = [cfg.ffn * (2 if doubles and index >= cfg.own_caches else 1) for index in range(cfg.layers)]
    for slides, suffix in [(False, ""), (True, "_swa")]:
        size = write(cfg, "attention.key_length" + suffix, head_size("the head size", sizes[slides]))
        require(cfg, "attention.value_length" + suffix, write(cfg, "attention.value_length" + suffix, size))
    kv_heads, ffn = write(cfg, "attention.head_count_kv", kv_heads), write(cfg, "feed_forward_length", ffn)
    return extended(cfg, head_sizes=sizes, layer_kv_heads=kv_heads, layer_ffn=ffn)


def _settings(checkpoint, is_assistant=False):
    defaults = DEFAULTS | {"layers": 30, "vocabulary": 262144}
    is_unified = checkpoint.settings.get("model_type") in _UNIFIED
    if is_unified:
        defaults["context"] = 262144
    cfg = decoder_settings(checkpoint, "gemma4", defaults, by_layer=["ffn", "kv_heads"], gguf_qk="unchanged")
    cfg = window_settings(cfg, 1024 if is_unified else 512)
    slides = write(cfg, "attention.sliding_window_pattern", cfg.slides if cfg.gguf else cfg.slides[:-1] + [False])
    own_caches = cfg.layers - count(cfg, "num_kv_shared_layers", "attention.shared_kv_layers", 0)
    if is_assistant:
        own_caches = 0
    elif own_caches < 1 or [kind for kind in slides[own_caches:] if kind not in slides[:own_caches]]:
        fail("a layer shares the cache of an earlier one of its kind, but there is none")
    if own_caches < cfg.layers and slides[max(own_caches - 2, 0) : own_caches] != [True, False]:
        gguf_obstacle("its shared caches are not those of a sliding layer and the full one after it")

    has_experts = given(cfg, "expert_count", 0) != 0 if cfg.gguf else flag(cfg, "enable_moe_block", None, False)
    no_side = cfg.gguf or is_unified or given(cfg, "hidden_size_per_layer_input") == 0
    side_size = count(cfg, "hidden_size_per_layer_input", "embedding_length_per_layer_input", 0 if no_side else 256)
    if side_size:
        require(cfg, "vocab_size_per_layer_input", cfg.vocabulary)
    return _layer_sizes(
        extended(
            cfg,
            slides=slides,
            own_caches=own_caches,
            side_size=side_size,
            keys_may_be_values=flag(cfg, "attention_k_eq_v", None, cfg.gguf),
            experts=count(cfg, "num_experts", "expert_count") if has_experts else 0,
            slots=count(cfg, "top_k_experts", "expert_used_count", None if has_experts else 0),
            expert_ffn=count(cfg, "moe_intermediate_size", "expert_feed_forward_length", None if has_experts else 0),
        )
    )


def _joins_image_rows(cfg):
    """Whether they see each other in the sliding layers. GGUF does not say; llama.cpp tells by the model's width."""
    by_width = cfg.hidden not in [1536, 2560]
    joins = by_width if cfg.gguf else given(cfg, "use_bidirectional_attention") == "vision"
    if joins != by_width or given(cfg, "pad_token_id", 0) != 0:
        gguf_obstacle("it reads images otherwise than published models of its width; --image-tokens 0 leaves them out")
    return joins


_PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25}


def _assistant(checkpoint, model, caches):
    """A draft head with queries alone, which read the model's last caches."""
    stated = checkpoint.assistant
    side = side_checkpoint(checkpoint, stated["prefix"], stated["container"], stated["settings"])
    cfg = _settings(side, is_assistant=True)
    backbone = given(cfg, "embedding_length_out" if cfg.gguf else "backbone_hidden_size", 1536)
    if (backbone, cfg.vocabulary, cfg.head_sizes) != (model.hidden, model.vocabulary, model.head_sizes):
        fail("the assistant is for another model: its width, vocabulary or heads differ")

    # Clusters only narrow the search for the largest logits. All are computed here.
    no_effect(cfg, "use_ordered_embeddings", "num_centroids", "centroid_intermediate_top_k", "nextn_predict_layers")
    for name in side.tensors:
        if name.startswith("masked_emb"):
            ignore(side.prefix + name)
    projections = {
        "nextn.pre_projection.weight": held("pre_projection", [cfg.hidden, 2 * backbone], once=True, at_top=True),
        "nextn.post_projection.weight": held("post_projection", [backbone, cfg.hidden], once=True, at_top=True),
    }
    w = weight_finder(side, cfg, lambda index: _tensors(cfg, index) | projections)

    inputs = draft_entry(model)
    shared = {
        "rotations": rotations_by_kind(side, cfg, inputs.positions, _PROPORTIONAL, cfg.head_sizes),
        "latest_cache": caches,
        "joined": None,
    }
    x = select_rows(joined_linear(inputs.x, inputs.hidden, w("nextn.pre_projection.weight")), inputs.wanted)
    x = layers(x, w, cfg, layer, inputs.wanted, last_with_state=-1, **shared)
    normed = rms_norm(x, w("output_norm"), cfg.epsilon)
    refuse_unread(cfg)
    output("logits", linear(normed, w("output")))
    output("hidden", linear(normed, w("nextn.post_projection.weight")))


def build(checkpoint):
    if checkpoint.blank:
        fail("Gemma 4 cannot be trained from scratch: its layer_scalar is not learned")
    cfg = _settings(checkpoint)
    has_encoder = sees(checkpoint) and checkpoint.settings.get("model_type") not in _UNIFIED
    images = vision_settings(checkpoint, cfg) if has_encoder else None
    joins = images != None and _joins_image_rows(cfg)
    tables = [_tensors(cfg, index) for index in range(cfg.layers)]
    w = weight_finder(checkpoint, cfg, lambda index: tables[index], sees=images != None)
    inputs = entries(cfg, w, embedding_scale=power(cfg.hidden, 0.5), least_step=images.rows if joins else 0)
    shared = {
        "rotations": rotations_by_kind(checkpoint, cfg, inputs.positions, _PROPORTIONAL, cfg.head_sizes),
        "sides": side_inputs(inputs, w, cfg) if cfg.side_size else None,
        "latest_cache": {},
        "declared": {},
        "joined": input("joined", "index", ["rows"], limit=2) if joins else None,
    }
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, last_with_state=cfg.own_caches - 1, **shared)
    normed = rms_norm(x, w("output_norm"), cfg.epsilon)
    logits(normed, w, cfg, cfg.cap)
    if checkpoint.assistant:
        output("hidden", normed)
        _assistant(checkpoint, cfg, shared["declared"])
    if images:
        encoder(checkpoint, images, cfg)
