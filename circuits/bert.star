"""BERT and XLM-RoBERTa, as embedding models and as rerankers: a layer norm after each residual sum."""

load("lib/embedder.star", "scores", "stated_pooling", "text_entry", "text_layers", "vectors")
load("lib/encoder.star", "affine", "normed")
load("lib/ops.star", "add", "embedding", "gelu", "gelu_tanh", "linear", "tanh")
load("lib/settings.star", "count", "decoder_settings", "extended", "given", "require", "write")
load("lib/weights.star", "held", "weight_finder")

ARCHITECTURES = ["bert", "xlm-roberta", "roberta"]
NO_EFFECT = ["directionality", "pooler_*"]

_ACTIVATIONS = {"gelu": gelu, "gelu_new": gelu_tanh, "gelu_pytorch_tanh": gelu_tanh}

# The heads of pre-training, and a buffer that counts from zero.
_UNUSED = [
    "cls.predictions.",
    "cls.seq_relationship.",
    "lm_head.",
    "embeddings.position_ids",
    "embeddings.token_type_ids",
]


def layer(x, w, step, cfg):
    q, k, v = [affine(x, w, name) for name in ["attn_q", "attn_k", "attn_v"]]
    mixed = step.keep(step.attend(q, k, v))
    x = normed(add(affine(mixed, w, "attn_output"), step.keep(x)), w, "attn_output_norm", cfg)
    return normed(add(affine(cfg.activation(affine(x, w, "ffn_up")), w, "ffn_down"), x), w, "layer_output_norm", cfg)


def _norm(name, stem, size, once=False):
    """Old checkpoints call a norm's two vectors gamma and beta."""
    return {
        name: held([stem, stem + ".gamma"], [size], once=once),
        name + ".bias": held([stem + ".bias", stem + ".beta"], [size], once=once),
    }


def embedding_tensors(cfg, norm="embeddings.LayerNorm"):
    return _norm("token_embd_norm", norm, cfg.hidden, once=True) | {
        "token_embd": held("embeddings.word_embeddings", [cfg.vocabulary, cfg.hidden], once=True),
        "token_types": held("embeddings.token_type_embeddings", [cfg.token_types, cfg.hidden], once=True, exact=True),
    }


def _tensors(checkpoint, cfg):
    square = [cfg.hidden, cfg.hidden]
    has_two_layers = "classifier.dense.weight" in checkpoint.tensors
    return (
        embedding_tensors(cfg)
        | _norm("attn_output_norm", "attention.output.LayerNorm", cfg.hidden)
        | _norm("layer_output_norm", "output.LayerNorm", cfg.hidden)
        | {
            "position_embd": held(
                "embeddings.position_embeddings", [cfg.context, cfg.hidden], once=True, exact=True, skipped=cfg.skipped
            ),
            "attn_q": ("attention.self.query", square),
            "attn_k": ("attention.self.key", square),
            "attn_v": ("attention.self.value", square),
            "attn_output": ("attention.output.dense", square),
            "ffn_up": ("intermediate.dense", [cfg.ffn, cfg.hidden]),
            "ffn_down": ("output.dense", [cfg.hidden, cfg.ffn]),
            "cls": held(
                "classifier.dense" if has_two_layers else "pooler.dense",
                square,
                once=True,
                exact=True,
                at_top=has_two_layers,
            ),
            "cls.output.weight": held(
                ["classifier.out_proj", "classifier"], [1, cfg.hidden], once=True, exact=True, at_top=True
            ),
            "cls.output.bias": held(["classifier.out_proj.bias", "classifier.bias"], [1], once=True, at_top=True),
        }
    )


def with_token_types(checkpoint, cfg):
    stored = checkpoint.tensors.get("token_types.weight")
    types = ([1] + stored["shape"])[-2] if stored else count(cfg, "type_vocab_size", None, 2)
    gguf_setting("tokenizer.ggml.token_type_count", types)
    return extended(cfg, token_types=types)


def ignore_other_heads(checkpoint):
    for name in checkpoint.tensors:
        if any([part in name for part in _UNUSED]):
            ignore(name)


def build(checkpoint):
    defaults = {"hidden": 768, "ffn": 3072, "layers": 12, "heads": 12, "context": 512, "epsilon": 1e-12}
    keys = {"epsilon": ("layer_norm_eps", "attention.layer_norm_epsilon")}
    defaults |= {"activations": _ACTIVATIONS.keys()}
    cfg = decoder_settings(checkpoint, "bert", defaults, keys, gguf_qk="unchanged", causal=False)
    require(cfg, "position_embedding_type", "absolute")
    require(cfg, "is_decoder", False)
    activation = given(cfg, "hidden_act", "gelu")
    if activation != "gelu":
        gguf_obstacle("its hidden_act is not gelu")

    # RoBERTa's positions start after the id of its padding. GGUF has the rows before them cut off.
    skipped = 0 if cfg.gguf or given(cfg, "model_type") == "bert" else given(cfg, "pad_token_id", 1) + 1
    context = write(cfg, "context_length", cfg.context - skipped)
    cfg = extended(
        with_token_types(checkpoint, cfg), activation=_ACTIVATIONS[activation], skipped=skipped, context=context
    )
    w = weight_finder(checkpoint, cfg, _tensors(checkpoint, cfg), layers="encoder.layer")
    ignore_other_heads(checkpoint)

    classifier = w("cls.output.weight", optional=True)
    pooling = stated_pooling(checkpoint, cfg, "mean")
    inputs = text_entry(cfg, w, cfg.token_types)
    x = add(
        add(inputs.x, embedding(inputs.token_types, w("token_types"))), embedding(inputs.positions, w("position_embd"))
    )
    x = text_layers(normed(x, w, "token_embd_norm", cfg), w, cfg, layer, inputs, "cls" if classifier else pooling.mode)
    if not classifier:
        w("cls", unused=True)
        w("cls.bias", unused=True)
        if pooling.mode == "rank":
            fail("its pooling_type is for ranking, but it has no classifier")
        vectors(x, checkpoint, cfg, inputs, pooling)
        return
    if not w("cls", optional=True):
        fail("this reranker has lost its pooler, which llama.cpp's converter drops; run it from safetensors")
    logit = linear(tanh(affine(x, w, "cls")), classifier, w("cls.output.bias"))
    gguf_setting("bert.classifier.output_labels", ["relevance"])
    scores(logit, checkpoint, cfg, inputs)
