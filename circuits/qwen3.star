"""Qwen3: Llama with a norm on each head of Q and K."""

load("lib/decoder.star", "decoder")
load("lib/ops.star", "add", "attention", "kv_append", "linear", "mul", "rms_norm", "rope", "silu")
load("lib/rope.star", "rope_angles")
load("lib/settings.star", "decoder_settings", "require")
load("lib/weights.star", "common_tensors", "weight_finder")

ARCHITECTURES = ["qwen3"]

def layer(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rms_norm(q, w("attn_q_norm"), cfg.epsilon), rms_norm(k, w("attn_k_norm"), cfg.epsilon)
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent = False))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent = False))
    mixed = attention(q, kv_append(step.cache, k, v), cfg.scale)
    x = step.keep(named("attended", add(x, linear(mixed, w("attn_output")))))

    h = rms_norm(x, w("ffn_norm"), cfg.epsilon)
    gate, up = [linear(h, w(name)) for name in ["ffn_gate", "ffn_up"]]
    return add(x, linear(mul(silu(gate), up), w("ffn_down")))

def build(checkpoint):
    cfg = decoder_settings(checkpoint, "qwen3", {"context": 32768, "epsilon": 1e-6, "head_size": 128})
    require(cfg.raw, "use_sliding_window", False)
    require(cfg.raw, "layer_types", ["full_attention"] * min(cfg.layers, len(checkpoint.tensors)))
    tensors = common_tensors(cfg)
    tensors["attn_q_norm"] = ("self_attn.q_norm", [cfg.head_size])
    tensors["attn_k_norm"] = ("self_attn.k_norm", [cfg.head_size])
    decoder(cfg, weight_finder(checkpoint, cfg, tensors), rope_angles(checkpoint, cfg), layer)
