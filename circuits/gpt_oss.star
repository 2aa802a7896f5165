"""gpt-oss: experts with biases and a clamped SwiGLU, a sink for each head, and a window in every other layer."""

load("lib/blocks.star", "has_biases", "projected", "rotated")
load("lib/decoder.star", "decoder")
load(
    "lib/ops.star",
    "add",
    "add_expert_bias",
    "attention",
    "clamped_swiglu",
    "expert_linear",
    "filled",
    "kv_append",
    "mix_experts",
    "rms_norm",
    "route_weights",
    "top_k",
)
load("lib/rope.star", "rope_angles", "rope_parameters")
load("lib/settings.star", "count", "decoder_settings", "extended", "given", "number", "write")
load("lib/weights.star", "common_tensors", "held", "reshaped", "weight_finder")
load("lib/windows.star", "alternating_windows")

ARCHITECTURES = ["gpt_oss", "gpt-oss"]

# These repeat others.
NO_EFFECT = ["experts_per_token", "initial_context_length"]

_DEFAULTS = {"heads": 64, "kv_heads": 8, "head_size": 64, "context": 131072, "epsilon": 1e-5}
_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}

# GGUF has no keys for these.
_ALPHA = 1.702
_LIMIT = 7


def _experts(h, w, cfg):
    scores = projected(h, w, "ffn_gate_inp", biased=True)
    chosen = named("chosen", top_k(scores, cfg.slots))

    def product(x, name):
        return add_expert_bias(expert_linear(x, w(name), chosen), w(name + ".bias"), chosen)

    gated = clamped_swiglu(product(h, "ffn_gate_exps"), product(h, "ffn_up_exps"), cfg.alpha, cfg.limit)
    shares = route_weights(scores, chosen, filled(1.0, cfg.experts), among_chosen=True)
    return mix_experts(product(gated, "ffn_down_exps"), shares)


def layer(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [projected(h, w, name, cfg.biased) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rotated(q, k, step, cfg)
    mixed = attention(q, kv_append(step.cache(cfg.windows[step.index]), k, v), cfg.scale, sinks=w("attn_sinks"))
    x = step.keep(named("attended", add(x, projected(mixed, w, "attn_output", cfg.biased))))
    return add(x, _experts(rms_norm(x, w("post_attention_norm"), cfg.epsilon), w, cfg))


def _expert_tensors(cfg, is_packed, name, stem, shape, place=0, among=1):
    """A stack and its biases. In safetensors its rows take turns with `among` - 1 others', from row `place` on.

    Unless they are packed in MXFP4, the matrices there are transposed too.
    """
    rows, depth = shape
    all_rows = among * rows
    row_step, column_step = (depth, 1) if is_packed else (1, all_rows)

    def matrices(whole):
        return strided(
            whole, place * row_step, [cfg.experts] + shape, [all_rows * depth, among * row_step, column_step]
        )

    def biases(whole):
        return reshaped(strided(whole, place, [1, cfg.experts * rows, 1], [0, among, among]), [cfg.experts, rows])

    stored = [cfg.experts] + ([all_rows, depth] if is_packed else [depth, all_rows])
    is_whole = is_packed and among == 1
    return {
        name: held(stem, [cfg.experts] + shape, view=None if is_whole else matrices, fresh_shape=stored),
        name + ".bias": held(
            stem + "_bias", [cfg.experts, rows], exact=True, view=biases, fresh_shape=[cfg.experts, all_rows]
        ),
    }


def _tensors(checkpoint, cfg):
    is_packed = any(
        [name.endswith(".down_proj") and own["format"] == "mxfp4" for name, own in checkpoint.tensors.items()]
    )
    inward, outward = [cfg.ffn, cfg.hidden], [cfg.hidden, cfg.ffn]
    return (
        common_tensors(cfg)
        | _expert_tensors(cfg, is_packed, "ffn_gate_exps", "mlp.experts.gate_up_proj", inward, place=0, among=2)
        | _expert_tensors(cfg, is_packed, "ffn_up_exps", "mlp.experts.gate_up_proj", inward, place=1, among=2)
        | _expert_tensors(cfg, is_packed, "ffn_down_exps", "mlp.experts.down_proj", outward)
        | {
            "attn_sinks": ("self_attn.sinks", [cfg.heads]),
            "post_attention_norm": ("post_attention_layernorm", [cfg.hidden]),
            "ffn_gate_inp": held("mlp.router", [cfg.experts, cfg.hidden], exact=True),
        }
    )


def _angles(checkpoint, cfg):
    """The models were trained with a YaRN that does not truncate, which their first GGUF files do not say."""
    is_stated = given(cfg, "rope_scaling") or given(cfg, "rope_parameters")
    parameters = rope_parameters(cfg, rope_theta=150000, **({} if is_stated else _YARN))
    truncates = given(cfg, "rope.scaling.yarn_truncate", False) if cfg.gguf else parameters.get("truncate", True)
    write(cfg, "rope.scaling.yarn_truncate", truncates)
    return rope_angles(checkpoint, cfg, parameters, own={"truncate": False})


def build(checkpoint):
    cfg = decoder_settings(checkpoint, "gpt-oss", _DEFAULTS, gguf_qk="unchanged", own=["attention_bias"])
    cfg = extended(
        cfg,
        ffn=count(cfg, None, "expert_feed_forward_length", cfg.ffn),
        experts=count(cfg, "num_local_experts", "expert_count", given(cfg, "num_experts", 128)),
        slots=count(cfg, "num_experts_per_tok", "expert_used_count", 4),
        windows=alternating_windows(cfg, 128),
        biased=has_biases(cfg, "attention_bias", True),
        alpha=number(cfg, "swiglu_alpha", None, _ALPHA),
        limit=number(cfg, "swiglu_limit", None, _LIMIT),
    )
    if cfg.alpha != _ALPHA or cfg.limit != _LIMIT:
        gguf_obstacle("its swiglu_alpha or swiglu_limit is not the usual one")
    if not cfg.biased or (cfg.tied and not cfg.gguf):
        gguf_obstacle("it lacks attention's biases or a head of its own")
    decoder(cfg, weight_finder(checkpoint, cfg, _tensors(checkpoint, cfg)), _angles(checkpoint, cfg), layer)
