"""Qwen3: Llama with a norm on each head of Q and K. Qwen3-Embedding and Qwen3-Reranker take its last token."""

load("lib/blocks.star", "gated_ffn")
load("lib/decoder.star", "decoder")
load(
    "lib/embedder.star",
    "module_config",
    "scores",
    "stated_pooling",
    "states_pooling",
    "text_entry",
    "text_layers",
    "vectors",
)
load("lib/ops.star", "add", "columns", "linear", "rms_norm", "rope", "scale", "silu")
load("lib/rope.star", "rope_angles")
load("lib/settings.star", "count", "decoder_settings", "extended", "refuse_unread", "require")
load("lib/weights.star", "common_tensors", "weight_finder")
load("lib/windows.star", "windows_on_request")

ARCHITECTURES = ["qwen3"]


def attend(x, w, step, cfg):
    h = rms_norm(x, w("attn_norm"), cfg.epsilon)
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q, k = rms_norm(q, w("attn_q_norm"), cfg.epsilon), rms_norm(k, w("attn_k_norm"), cfg.epsilon)
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent=False))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent=False))
    mixed = step.attend(q, k, v, cfg.windows[step.index])
    return step.keep(named("attended", add(x, linear(mixed, w("attn_output")))))


def layer(x, w, step, cfg):
    x = attend(x, w, step, cfg)
    return add(x, gated_ffn(rms_norm(x, w("ffn_norm"), cfg.epsilon), w, silu))


def _yes_and_no(checkpoint, cfg, w):
    """The two rows of the head that a reranker compares."""
    if cfg.gguf:
        return gguf_tensor(tensor("cls.output.weight", [2, cfg.hidden]))
    own = module_config(checkpoint, "LogitScore")
    ids = [count(own, key, None) for key in ["true_token_id", "false_token_id"]]
    require(own, "module_input_name", "causal_logits")
    refuse_unread(own)
    gguf_setting("qwen3.classifier.output_labels", ["yes", "no"])
    rows = rows_of(w("output"), [(token, token + 1) for token in ids], [2, cfg.hidden])
    return gguf_tensor(weight("cls.output.weight", rows))


def _embed(checkpoint, cfg, w, angles):
    pooling = stated_pooling(checkpoint, cfg, "rank")
    inputs = text_entry(cfg, w)
    x = text_layers(
        inputs.x,
        w,
        cfg,
        layer,
        inputs,
        "lasttoken" if pooling.mode == "rank" else pooling.mode,
        causal=True,
        finish=lambda x: rms_norm(x, w("output_norm"), cfg.epsilon),
        rotations=named("rotations", angles(inputs.positions)),
    )
    w("output", unused=True)
    if pooling.mode != "rank":
        vectors(x, checkpoint, cfg, inputs, pooling)
        return
    logits = linear(x, _yes_and_no(checkpoint, cfg, w))
    margin = add(columns(logits, 0, 1), scale(columns(logits, 1, 1), -1))
    scores(margin, checkpoint, cfg, inputs, gguf_activation="Sigmoid", templated=True)


def build(checkpoint):
    defaults = {"context": 32768, "epsilon": 1e-6, "head_size": 128}
    cfg = decoder_settings(checkpoint, "qwen3", defaults, gguf_qk="unchanged")
    cfg = extended(cfg, windows=windows_on_request(cfg))
    w, angles = weight_finder(checkpoint, cfg, common_tensors(cfg)), rope_angles(checkpoint, cfg)
    if states_pooling(checkpoint):
        _embed(checkpoint, cfg, w, angles)
    else:
        decoder(cfg, w, angles, layer)
