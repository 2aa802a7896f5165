"""Nomic Embed: BERT with RoPE, a gated feed-forward block, and no biases but those of its norms."""

load("bert.star", "embedding_tensors", "ignore_other_heads", "with_token_types")
load("lib/blocks.star", "gated_ffn")
load("lib/embedder.star", "stated_pooling", "text_entry", "text_layers", "vectors")
load("lib/encoder.star", "normed")
load("lib/ops.star", "add", "embedding", "linear", "rope", "silu")
load("lib/rope.star", "rope_angles", "rope_parameters")
load("lib/settings.star", "decoder_settings", "given", "require")
load("lib/weights.star", "split", "weight_finder")

ARCHITECTURES = ["nomic_bert", "nomic-bert"]

# Its own code has most sizes under GPT-2's names. Its scaling of RoPE starts past the context that is used here.
NO_EFFECT = [
    "n_embd",
    "n_inner",
    "n_layer",
    "n_head",
    "n_positions",
    "layer_norm_epsilon",
    "max_position_embeddings",
    "max_trained_positions",
    "rotary_scaling_factor",
    "pad_vocab_size_multiple",
    "dense_seq_output",
    "fused_*",
    "use_xentropy",
    "reorder_and_upcast_attn",
    "parallel_block_tied_norm",
    "summary_*",
    "add_pooling_layer=false",
    "causal=false",
    "prenorm=false",
    "parallel_block=false",
    "use_rms_norm=false",
    "qkv_proj_bias=false",
    "mlp_fc1_bias=false",
    "mlp_fc2_bias=false",
    "rotary_emb_fraction=1",
    "rotary_emb_interleaved=false",
    "scale_attn_weights=true",
    "scale_attn_by_inverse_layer_idx=false",
]

_OWN_KEYS = {
    "hidden": ("n_embd", "embedding_length"),
    "ffn": ("n_inner", "feed_forward_length"),
    "layers": ("n_layer", "block_count"),
    "heads": ("n_head", "attention.head_count"),
    "epsilon": ("layer_norm_epsilon", "attention.layer_norm_epsilon"),
    "context": ("max_trained_positions", "context_length"),
}


def layer(x, w, step, cfg):
    thirds = split(w("attn_qkv"), {name: cfg.hidden for name in ["attn_q", "attn_k", "attn_v"]})
    q, k, v = [linear(x, rows) for rows in thirds]
    q = named("rope_q", rope(q, step.rotations, cfg.head_size, adjacent=False))
    k = named("rope_k", rope(k, step.rotations, cfg.head_size, adjacent=False))
    mixed = step.keep(step.attend(q, k, v))
    x = normed(add(linear(mixed, w("attn_output")), step.keep(x)), w, "attn_output_norm", cfg)
    return normed(add(gated_ffn(x, w, silu), x), w, "layer_output_norm", cfg)


def _tensors(cfg):
    return embedding_tensors(cfg, "emb_ln") | {
        "attn_qkv": ("attn.Wqkv", [3 * cfg.hidden, cfg.hidden]),
        "attn_output": ("attn.out_proj", [cfg.hidden, cfg.hidden]),
        "attn_output_norm": ("norm1", [cfg.hidden]),
        "ffn_up": ("mlp.fc11", [cfg.ffn, cfg.hidden]),
        "ffn_gate": ("mlp.fc12", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.fc2", [cfg.hidden, cfg.ffn]),
        "layer_output_norm": ("norm2", [cfg.hidden]),
    }


def build(checkpoint):
    defaults = {"hidden": 768, "ffn": 3072, "layers": 12, "heads": 12, "context": 2048, "epsilon": 1e-12}
    has_usual_keys = "hidden_size" in checkpoint.settings
    keys = {"epsilon": ("layer_norm_eps", "attention.layer_norm_epsilon")} if has_usual_keys else _OWN_KEYS
    cfg = decoder_settings(checkpoint, "nomic-bert", defaults, keys, gguf_qk="unchanged", causal=False)
    cfg = with_token_types(checkpoint, cfg)
    require(cfg, "activation_function", "swiglu")
    angles = rope_angles(checkpoint, cfg, rope_parameters(cfg, rope_theta=given(cfg, "rotary_emb_base", 1000)))
    w = weight_finder(checkpoint, cfg, _tensors(cfg), layers="encoder.layers")
    ignore_other_heads(checkpoint)

    pooling = stated_pooling(checkpoint, cfg, "mean")
    inputs = text_entry(cfg, w, cfg.token_types)
    x = normed(add(inputs.x, embedding(inputs.token_types, w("token_types"))), w, "token_embd_norm", cfg)
    x = text_layers(x, w, cfg, layer, inputs, pooling.mode, rotations=named("rotations", angles(inputs.positions)))
    vectors(x, checkpoint, cfg, inputs, pooling)
