"""Gemma 2: a norm before and after each block, a window in every other layer, and a cap on attention's scores."""

load("gemma3.star", "DEFAULTS", "query_scale", "sandwich_tensors")
load("lib/blocks.star", "gated_ffn", "rotated")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/ops.star", "add", "attention", "gelu_tanh", "kv_append", "linear", "rms_norm")
load("lib/rope.star", "rope_angles")
load("lib/settings.star", "decoder_settings", "extended", "number", "require")
load("lib/weights.star", "weight_finder")
load("lib/windows.star", "alternating_windows")

ARCHITECTURES = ["gemma2"]
NO_EFFECT = ["sliding_window_size", "use_bidirectional_attention=false"]


def layer(x, w, step, cfg):
    def norm(rows, name):
        return rms_norm(rows, w(name), cfg.epsilon)

    h = norm(x, "attn_norm")
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rotated(q, k, step, cfg)
    mixed = attention(q, kv_append(step.cache(cfg.windows[step.index]), k, v), cfg.scale, score_cap=cfg.score_cap)
    x = step.keep(named("attended", add(x, norm(linear(mixed, w("attn_output")), "post_attention_norm"))))
    return add(x, norm(gated_ffn(norm(x, "ffn_norm"), w, gelu_tanh), "post_ffw_norm"))


def _cap(cfg, key, default):
    """A null turns it off."""
    if cfg.raw.get(key, default) == None:
        gguf_obstacle("it has no " + key)
        return 0
    return number(cfg, key, key, default)


def build(checkpoint):
    defaults = DEFAULTS | {"layers": 26, "vocabulary": 256000, "context": 8192}
    cfg = decoder_settings(checkpoint, "gemma2", defaults, gguf_qk="unchanged")
    require(cfg, "hidden_activation", "gelu_pytorch_tanh")
    if not cfg.tied:
        gguf_obstacle("its head is not its embedding")
    cfg = extended(
        cfg,
        windows=alternating_windows(cfg, 4096),
        scale=query_scale(cfg, layers_of_largest=46),
        score_cap=_cap(cfg, "attn_logit_softcapping", 50),
    )
    w = weight_finder(checkpoint, cfg, sandwich_tensors(cfg, plus=1))
    inputs = entries(cfg, w, embedding_scale=power(cfg.hidden, 0.5))
    rotations = named("rotations", rope_angles(checkpoint, cfg)(inputs.positions))
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, rotations=rotations)
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg, _cap(cfg, "final_logit_softcapping", 30))
