"""Ministral 3 and Devstral 2 (text): Llama whose queries grow with the logarithm of their position."""

load("lib/blocks.star", "gated_ffn", "rotated")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/ops.star", "add", "embedding", "linear", "rms_norm", "scale_rows", "silu")
load("lib/rope.star", "rope_angles", "rope_parameters")
load("lib/settings.star", "count", "decoder_settings", "extended", "given", "number", "positive", "require")
load("lib/weights.star", "common_tensors", "reshaped", "weight_finder")

ARCHITECTURES = ["ministral3", "mistral3"]
NO_EFFECT = ["multimodal_projector_bias", "projector_hidden_act", "spatial_merge_size", "vision_feature_layer"]

_DEFAULTS = {"kv_heads": 8, "head_size": 128, "context": 262144, "epsilon": 1e-5, "padding_token": 11}
_ORIGINAL = "original_max_position_embeddings"
_BETA = "llama_4_scaling_beta"


def layer(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rotated(q, k, step, cfg)
    mixed = step.attend(scale_rows(q, step.query_factors) if step.query_factors else q, k, v, cfg.window)
    x = step.keep(named("attended", add(x, linear(mixed, w("attn_output")))))
    return add(x, gated_ffn(rms_norm(x, w("ffn_norm"), cfg.epsilon), w, silu))


def _query_factors(positions, cfg, parameters):
    """For each row, 1 + beta ln(1 + how often the original length fits into its position)."""
    beta = number(cfg, None, "attention.temperature_scale", parameters.get(_BETA, 0))
    if not beta:
        return None
    original = positive(_ORIGINAL, parameters.get(_ORIGINAL, cfg.context))
    original = count(cfg, None, "rope.scaling.original_context_length", original)
    factors = []
    for first in range(0, cfg.context, original):
        factors += [1 + beta * log(1 + first // original)] * min(original, cfg.context - first)
    table = reshaped(constant("query factors by position", factors), [cfg.context, 1])
    return named("query_factors", embedding(positions, table))


def _angles(checkpoint, cfg, parameters):
    """GGUF states YaRN's mscale_all_dim, and takes mscale to be 1."""
    has_both = parameters.get("mscale") and parameters.get("mscale_all_dim")
    whole = number(cfg, None, "rope.scaling.yarn_log_multiplier", parameters["mscale_all_dim"] if has_both else 0)
    if has_both and parameters["mscale"] != 1:
        gguf_obstacle("its YaRN has another mscale than 1")
    for_rope = {key: value for key, value in parameters.items() if key not in [_BETA, "max_position_embeddings"]}
    return rope_angles(checkpoint, cfg, for_rope, own={"mscale": 1, "mscale_all_dim": whole})


def build(checkpoint):
    cfg = decoder_settings(checkpoint, "mistral3", _DEFAULTS, gguf_qk="permuted")
    require(cfg, "model_type", "ministral3", "mistral")  # Mistral Small 3.1 has the latter for its text
    is_ministral = given(cfg, "model_type") == "ministral3"
    if is_ministral and not (given(cfg, "rope_parameters") or given(cfg, "rope_scaling")):
        fail("the setting rope_parameters is missing")
    says_so = is_ministral or cfg.gguf or "sliding_window" in cfg.raw
    window = count(cfg, "sliding_window", None, 0 if says_so else 4096) or None
    if window:
        gguf_obstacle("it has sliding layers")
    cfg = extended(cfg, window=window)

    parameters = rope_parameters(cfg)
    w = weight_finder(checkpoint, cfg, common_tensors(cfg))
    inputs = entries(cfg, w)
    shared = {
        "rotations": named("rotations", _angles(checkpoint, cfg, parameters)(inputs.positions)),
        "query_factors": _query_factors(inputs.positions, cfg, parameters),
    }
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, **shared)
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg)
