"""Phi-3, 3.5 and 4: Llama with fused matrices, and maybe a window, partial RoPE or LongRoPE."""

load("lib/blocks.star", "rotated")
load("lib/decoder.star", "decoder")
load("lib/ops.star", "add", "linear", "mul", "rms_norm", "silu")
load("lib/rope.star", "long_rope_angles", "rope_angles", "rope_parameters")
load("lib/settings.star", "count", "decoder_settings", "extended")
load("lib/weights.star", "common_tensors", "split", "weight_finder")

ARCHITECTURES = ["phi3"]
NO_EFFECT = ["full_attn_mod=1", "interpolate_factor=1", "lm_head_bias=false"]

_DEFAULTS = {"context": 4096, "epsilon": 1e-5, "padding_token": 32000}

# transformers takes the last two for the first in this family.
_LONG_ROPE = ["longrope", "su", "yarn"]


def layer(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    keys = cfg.kv_heads * cfg.head_size
    sizes = {"attn_q": cfg.heads * cfg.head_size, "attn_k": keys, "attn_v": keys}
    q, k, v = [linear(h, rows) for rows in split(w("attn_qkv"), sizes)]
    q, k = rotated(q, k, step, cfg)
    x = step.keep(named("attended", add(x, linear(step.attend(q, k, v, cfg.window), w("attn_output")))))

    h = rms_norm(x, w("ffn_norm"), cfg.epsilon)
    gate, up = [linear(h, rows) for rows in split(w("ffn_up"), {"gate": cfg.ffn, "up": cfg.ffn})]
    return add(x, linear(mul(silu(gate), up), w("ffn_down")))


def build(checkpoint):
    cfg = decoder_settings(checkpoint, "phi3", _DEFAULTS, gguf_qk="unchanged")
    if cfg.heads * cfg.head_size != cfg.hidden:
        gguf_obstacle("its heads are not as wide as its hidden size")
    window = count(cfg, "sliding_window", "attention.sliding_window", 0)
    cfg = extended(cfg, window=window if 0 < window and window < cfg.context else None)

    original = count(
        cfg,
        "original_max_position_embeddings",
        "rope.scaling.original_context_length",
        cfg.context if cfg.gguf else 4096,
    )
    parameters = rope_parameters(cfg)
    kind = parameters.get("rope_type") or parameters.get("type")
    if kind in _LONG_ROPE or "rope_factors_long.weight" in checkpoint.tensors:
        # The table is chosen once, by the context: a change on the way would make the cache depend on the batches.
        is_long = min(checkpoint.context or cfg.context, cfg.context) > original
        angles = long_rope_angles(cfg, parameters, original)["long" if is_long else "short"]
        cfg = extended(cfg, context=cfg.context if is_long else min(cfg.context, original))
    else:
        angles = rope_angles(checkpoint, cfg, parameters, partial=True)

    tensors = common_tensors(cfg) | {
        "attn_qkv": ("self_attn.qkv_proj", [(cfg.heads + 2 * cfg.kv_heads) * cfg.head_size, cfg.hidden]),
        "ffn_up": ("mlp.gate_up_proj", [2 * cfg.ffn, cfg.hidden]),
    }
    decoder(cfg, weight_finder(checkpoint, cfg, tensors), angles, layer)
