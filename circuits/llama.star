"""Llama, and the models that share its layout, such as SmolLM2."""

load("lib/decoder.star", "decoder")
load("lib/ops.star", "add", "attention", "kv_append", "linear", "mul", "rms_norm", "rope", "silu")
load("lib/rope.star", "rope_angles")
load("lib/settings.star", "decoder_settings")
load("lib/weights.star", "common_tensors", "weight_finder")

ARCHITECTURES = ["llama"]

def layer(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]

    # GGUF reorders the rows of Q and K, so that RoPE pairs neighbours instead of halves.
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent = cfg.gguf))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent = cfg.gguf))
    mixed = attention(q, kv_append(step.cache, k, v), cfg.scale)
    x = step.keep(named("attended", add(x, linear(mixed, w("attn_output")))))

    h = rms_norm(x, w("ffn_norm"), cfg.epsilon)
    gate, up = [linear(h, w(name)) for name in ["ffn_gate", "ffn_up"]]
    return add(x, linear(mul(silu(gate), up), w("ffn_down")))

def build(checkpoint):
    cfg = decoder_settings(checkpoint, "llama", {"context": 2048, "epsilon": 1e-6})
    w = weight_finder(checkpoint, cfg, common_tensors(cfg), interleaved_in_gguf = ["attn_q", "attn_k"])
    decoder(cfg, w, rope_angles(checkpoint, cfg), layer)
