"""DeepSeek V2 and V3, and GLM-4.7-Flash: latent attention, some dense layers, and then experts with a shared one.

A head's keys and values are both products of one latent row. So its queries go through the first matrix instead, its
result through the second, and the cache holds the latent alone, beside one rotated key for all heads.
"""

load("lib/blocks.star", "expert_tensors", "gated_experts", "gated_ffn")
load("lib/decoder.star", "decoder")
load("lib/draft_head.star", "without_draft_layers")
load(
    "lib/experts.star",
    "SIGMOID",
    "SOFTMAX",
    "expert_groups",
    "routing_settings",
    "shared_expert_tensors",
    "sigmoid_route",
    "softmax_route",
)
load(
    "lib/ops.star",
    "add",
    "head_linear",
    "join_heads",
    "latent_attention",
    "linear",
    "plain_rms_norm",
    "rms_norm",
    "rope",
    "scale_columns",
    "silu",
)
load("lib/rope.star", "rope_angles", "rope_parameters", "yarn_magnitude")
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
    "positive",
    "require",
    "write",
)
load("lib/weights.star", "common_tensors", "held", "part", "split", "weight_finder")

# The defaults in which the classes of transformers differ.
_KINDS = {
    "deepseek_v2": struct(query_rank=1536, dense=0, experts=64, shared=2, slots=None, factor=1, groups=(1, 1)),
    "deepseek_v3": struct(query_rank=1536, dense=3, experts=256, shared=1, slots=8, factor=2.5, groups=(8, 4)),
    "glm4_moe_lite": struct(query_rank=768, dense=1, experts=64, shared=1, slots=4, factor=1.8, groups=(1, 1)),
    "deepseek2": struct(query_rank=0, dense=0, experts=None, shared=0, slots=None, factor=1, groups=(1, 1)),
}

ARCHITECTURES = _KINDS.keys()

# These repeat others, or are for training.
NO_EFFECT = ["head_dim", "qk_head_dim", "aux_loss_alpha", "seq_aux", "ep_size", "moe_layer_freq=1"]


def _queries(h, w, cfg):
    """Each head has a part that meets the latent, and then a part that is rotated."""
    if cfg.query_rank:
        h = rms_norm(linear(h, w("attn_q_a")), w("attn_q_a_norm"), cfg.latent_epsilon)
    both = w("attn_q_b" if cfg.query_rank else "attn_q")
    starts = [head * (cfg.plain_size + cfg.head_size) for head in range(cfg.heads)]
    plain = part("attn_q_plain", both, [(start, start + cfg.plain_size) for start in starts])
    turned = part(
        "attn_q_rope", both, [(start + cfg.plain_size, start + cfg.plain_size + cfg.head_size) for start in starts]
    )
    return linear(h, plain), linear(h, turned)


def attend(h, w, step, cfg):
    plain_q, q = _queries(h, w, cfg)
    latent, k = [
        linear(h, rows) for rows in split(w("attn_kv_a_mqa"), {"latent": cfg.rank, "attn_k_rope": cfg.head_size})
    ]
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent=cfg.adjacent))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent=cfg.adjacent))

    # The latent shares a scale in the cache with the rotated key, so it must not be much smaller. Its norm's weight
    # may be, and so applies to the queries and the results instead.
    norm = rows_of(w("attn_kv_a_norm"), [(0, 1)] * cfg.heads, [cfg.heads * cfg.rank])
    keys = named("keys", join_heads(plain_rms_norm(latent, cfg.rank, cfg.latent_epsilon), k, 1))
    absorbed = named("absorbed", scale_columns(head_linear(plain_q, w("attn_k_b")), norm))
    queries = named("queries", join_heads(absorbed, q, cfg.heads))
    mixed = latent_attention("cache.%d" % step.index, queries, keys, cfg.rank, cfg.scale)
    return linear(head_linear(scale_columns(mixed, norm), w("attn_v_b")), w("attn_output"))


def _experts(h, w, cfg):
    if cfg.gating == SIGMOID:
        chosen, shares = sigmoid_route(h, w, w("exp_probs_b.bias", optional=cfg.gguf), cfg.routing)
    else:
        chosen, shares = softmax_route(h, w, cfg.routing)
    routed = gated_experts(h, chosen, shares, w, silu)
    return add(routed, gated_ffn(h, w, silu, "_shexp")) if cfg.shared else routed


def layer(x, w, step, cfg):
    x = step.keep(named("attended", add(x, attend(rms_norm(x, w("attn_norm"), cfg.epsilon), w, step, cfg))))
    h = rms_norm(x, w("ffn_norm"), cfg.epsilon)
    return add(x, gated_ffn(h, w, silu) if cfg.dense[step.index] else _experts(h, w, cfg))


def _expansions(cfg):
    """Safetensors and older GGUF files have both in one matrix: for each head the rows of its keys, then its values'."""
    rows = cfg.plain_size + cfg.value_size
    of_keys, of_values = [cfg.heads, cfg.rank, cfg.plain_size], [cfg.heads, cfg.value_size, cfg.rank]
    value_rows = [(head * rows + cfg.plain_size, (head + 1) * rows) for head in range(cfg.heads)]

    def taken(shape, view):
        whole = [cfg.heads * rows, cfg.rank]
        return held("self_attn.kv_b_proj", shape, view=view, fresh_shape=whole, gguf_whole="attn_kv_b")

    return {
        "attn_k_b": taken(of_keys, lambda whole: strided(whole, 0, of_keys, [rows * cfg.rank, 1, cfg.rank])),
        "attn_v_b": taken(of_values, lambda whole: rows_of(whole, value_rows, of_values)),
    }


def _tensors(cfg):
    queries = cfg.heads * (cfg.plain_size + cfg.head_size)
    return (
        common_tensors(cfg)
        | _expansions(cfg)
        | expert_tensors(cfg, "mlp.gate", "mlp.experts")
        | shared_expert_tensors(cfg, "mlp.shared_experts", cfg.shared * cfg.expert_ffn)
        | {
            "attn_q": ("self_attn.q_proj", [queries, cfg.hidden]),
            "attn_q_a": ("self_attn.q_a_proj", [cfg.query_rank, cfg.hidden]),
            "attn_q_a_norm": ("self_attn.q_a_layernorm", [cfg.query_rank]),
            "attn_q_b": ("self_attn.q_b_proj", [queries, cfg.query_rank]),
            "attn_kv_a_mqa": ("self_attn.kv_a_proj_with_mqa", [cfg.rank + cfg.head_size, cfg.hidden]),
            "attn_kv_a_norm": ("self_attn.kv_a_layernorm", [cfg.rank]),
            "attn_output": ("self_attn.o_proj", [cfg.hidden, cfg.heads * cfg.value_size]),
            "exp_probs_b.bias": ("mlp.gate.e_score_correction_bias", [cfg.experts]),
        }
    )


def _with_attention(cfg, usual):
    """`head_size` is that of the rotated part."""
    rank = count(cfg, "kv_lora_rank", "attention.kv_lora_rank", 512)
    if cfg.gguf:
        # Older files state the sizes of a head under the keys that newer ones have for those of the cache.
        key_size, value_size = [
            positive(key, given(cfg, key + "_mla") or given(cfg, key))
            for key in ["attention.key_length", "attention.value_length"]
        ]
        no_effect(cfg, "attention.key_length", "attention.value_length")
    else:
        key_size = count(cfg, "qk_nope_head_dim", None) + cfg.head_size
        value_size = count(cfg, "v_head_dim", None)
        require(cfg, "num_key_value_heads", cfg.heads)
    write(cfg, "attention.head_count_kv", 1)
    write(cfg, "attention.key_length", rank + cfg.head_size)
    write(cfg, "attention.value_length", rank)
    cfg = extended(
        cfg,
        rank=rank,
        query_rank=count_or_zero(cfg, "q_lora_rank", "attention.q_lora_rank", usual.query_rank),
        plain_size=positive(
            "the keys' size without RoPE", write(cfg, "attention.key_length_mla", key_size) - cfg.head_size
        ),
        value_size=write(cfg, "attention.value_length_mla", value_size),
        adjacent=flag(cfg, "rope_interleave", None, True),
        latent_epsilon=cfg.epsilon if cfg.gguf else 1e-6,
    )
    if not cfg.adjacent:
        gguf_obstacle("its rope_interleave is false")
    if cfg.query_rank and cfg.layers in [26, 27]:
        gguf_obstacle("llama.cpp would take it by its depth for a model without q_lora_rank")
    return cfg


def _gating(cfg, kind):
    if cfg.gguf:
        # The first files of GLM-4.7-Flash do not say, and llama.cpp knows them by their sizes.
        require(cfg, "expert_gating_func", SOFTMAX, SIGMOID)
        is_glm = cfg.layers in [47, 48] and cfg.vocabulary == 154880
        return given(cfg, "expert_gating_func", SIGMOID if is_glm else SOFTMAX)
    if kind == "deepseek_v2":
        require(cfg, "scoring_func", "softmax")
        require(cfg, "topk_method", "greedy", "group_limited_greedy")
        require(cfg, "norm_topk_prob", False)
        require(cfg, "rope_interleave", True)
        return SOFTMAX
    require(cfg, "scoring_func", "sigmoid")
    require(cfg, "topk_method", "noaux_tc")
    return SIGMOID


def _with_experts(cfg, kind, usual):
    leading = count_or_zero(cfg, "first_k_dense_replace", "leading_dense_block_count", usual.dense)
    dense = [index < leading for index in range(cfg.layers)]
    if kind == "glm4_moe_lite" and given(cfg, "mlp_layer_types"):
        dense = each_layer(cfg, "mlp_layer_types", None, {"dense": True, "sparse": False})
        if any(dense[write(cfg, "leading_dense_block_count", (dense + [False]).index(False)) :]):
            gguf_obstacle("its dense layers are not its first")

    gating = write(cfg, "expert_gating_func", _gating(cfg, kind))
    if kind == "deepseek_v2" and given(cfg, "topk_method", "greedy") == "greedy":
        no_effect(cfg, "n_group", "topk_group")
        groups = {}
    else:
        groups = expert_groups(cfg, *usual.groups)
    if groups and gating == SOFTMAX and not cfg.gguf:
        gguf_obstacle("llama.cpp would score its groups of experts otherwise")
    normalised = gating == SIGMOID and not cfg.gguf
    return extended(
        cfg,
        dense=dense,
        gating=gating,
        experts=count(cfg, "n_routed_experts", "expert_count", usual.experts),
        expert_ffn=count(cfg, "moe_intermediate_size", "expert_feed_forward_length"),
        shared=count_or_zero(cfg, "n_shared_experts", "expert_shared_count", usual.shared),
        routing=routing_settings(cfg, usual.slots, usual.factor, normalised, groups),
    )


def _angles_and_scale(checkpoint, cfg):
    """YaRN's mscale_all_dim sharpens all of a score. GGUF states a tenth of it, and takes mscale to be the same."""
    parameters = rope_parameters(cfg)
    if cfg.gguf:
        kind, factor = given(cfg, "rope.scaling.type", "none"), given(cfg, "rope.scaling.factor", 1)
        strength = 10 * number(cfg, None, "rope.scaling.yarn_log_multiplier", None if kind == "yarn" else 0)
    else:
        kind, factor = parameters.get("rope_type") or parameters.get("type") or "default", parameters.get("factor", 1)
        strength = positive("mscale_all_dim", parameters.get("mscale_all_dim", 0), "float", zero_too=True)
        write(cfg, "rope.scaling.yarn_log_multiplier", strength / 10)
        if kind == "yarn" and (not strength or parameters.get("mscale") != strength):
            gguf_obstacle("its YaRN has no mscale and mscale_all_dim that are equal")
    if kind not in ["yarn", "none", "default"]:
        fail("rope_type = %r is not implemented with latent attention" % kind)
    angles = rope_angles(checkpoint, cfg, parameters, own={"mscale": strength, "mscale_all_dim": strength})
    magnitude = yarn_magnitude(factor, strength) if kind == "yarn" else 1
    return angles, magnitude * magnitude * power(cfg.plain_size + cfg.head_size, -0.5)


def build(checkpoint):
    kind = checkpoint.settings.get("model_type", "deepseek2")
    usual = _KINDS.get(kind) or fail("model_type = %r is not implemented" % kind)
    defaults = {"head_size": 64, "epsilon": 1e-5 if kind == "glm4_moe_lite" else 1e-6}
    keys = {"head_size": ("qk_rope_head_dim", "rope.dimension_count")}
    cfg = decoder_settings(checkpoint, "deepseek2", defaults, keys, gguf_qk="unchanged", own=["attention.value_length"])
    cfg = _with_experts(_with_attention(without_draft_layers(checkpoint, cfg), usual), kind, usual)

    # Safetensors has the layers for multi-token prediction after the others. They do not run.
    predicting = count_or_zero(cfg, "num_nextn_predict_layers", None, count_or_zero(cfg, "num_mtp_layers", None, 0))
    for name in checkpoint.tensors:
        words = name.split(".")
        if words[:2] == ["model", "layers"] and words[2].isdigit() and int(words[2]) - cfg.layers in range(predicting):
            ignore(name)

    angles, scale = _angles_and_scale(checkpoint, cfg)
    cfg = extended(cfg, scale=scale)
    decoder(cfg, weight_finder(checkpoint, cfg, _tensors(cfg)), angles, layer)
