"""Llama, and the models that share its layout: SmolLM2, Mistral with its window, and Nanbeige with its loops."""

load("lib/blocks.star", "gated_ffn", "has_biases", "projected")
load("lib/decoder.star", "decoder")
load("lib/ops.star", "add", "attention", "kv_append", "rms_norm", "rope", "silu")
load("lib/rope.star", "rope_angles")
load("lib/settings.star", "count", "decoder_settings", "extended", "flag", "write")
load("lib/weights.star", "common_tensors", "weight_finder")

ARCHITECTURES = ["llama", "mistral", "nanbeige"]
NO_EFFECT = ["is_llama_config", "max_sequence_length", "kv_channels", "loop_loss_weights"]

_MAX_LOOPS = 16


def layer(x, w, step, cfg):
    if cfg.norm_between_loops and step.index > 0 and step.index % cfg.layers == 0:
        x = rms_norm(x, w("output_norm"), cfg.epsilon)
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [projected(h, w, name, cfg.attention_bias) for name in ["attn_q", "attn_k", "attn_v"]]

    # GGUF reorders the rows of Q and K, so that RoPE pairs neighbours instead of halves.
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent=cfg.permuted))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent=cfg.permuted))
    mixed = attention(q, kv_append(step.cache(cfg.window), k, v), cfg.scale)
    x = step.keep(named("attended", add(x, projected(mixed, w, "attn_output", cfg.attention_bias))))
    return add(x, gated_ffn(rms_norm(x, w("ffn_norm"), cfg.epsilon), w, silu, biased=cfg.mlp_bias))


def build(checkpoint, sees=False):
    """Gives its settings, for a family that adds an image encoder."""
    kind = checkpoint.settings.get("model_type") or checkpoint.settings["general.architecture"]
    defaults = {"context": 131072, "kv_heads": 8} if kind == "mistral" else {"context": 2048}
    architecture = "nanbeige" if kind == "nanbeige" else "llama"
    biases = ["attention_bias", "mlp_bias"]
    own = biases if kind == "llama" else []
    cfg = decoder_settings(checkpoint, architecture, defaults | {"epsilon": 1e-6}, gguf_qk="permuted", own=own)
    cfg = extended(cfg, **{key: has_biases(cfg, key) for key in biases})

    window, loops, norm_between_loops = None, 1, False
    if kind == "mistral" and cfg.raw.get("sliding_window", 4096) != None:
        window = count(cfg, "sliding_window", None, 4096)
        write(cfg, "context_length", min(window, cfg.context))  # GGUF has no window, and is right only within it
    if kind == "nanbeige":
        loops = count(cfg, "num_loops", "num_loops", 1)
        norm_between_loops = not flag(cfg, "skip_loop_final_norm", "skip_loop_final_norm", False)
    if loops > _MAX_LOOPS:
        fail("num_loops is %d; the limit is %d" % (loops, _MAX_LOOPS))
    cfg = extended(cfg, window=window, norm_between_loops=norm_between_loops)

    w = weight_finder(checkpoint, cfg, common_tensors(cfg), sees=sees)
    decoder(cfg, w, rope_angles(checkpoint, cfg), layer, cfg.layers * loops)
    return cfg
