"""The entry of a model that embeds or scores texts, and what sentence-transformers or GGUF say around it."""

load("lib/decoder.star", "layers")
load("lib/ops.star", "embedding", "gelu", "linear", "pool_rows", "scale", "sigmoid", "silu", "tanh", "text_attention")
load(
    "lib/settings.star",
    "count",
    "flag",
    "given",
    "no_effect",
    "positive",
    "refuse_unread",
    "require",
    "source",
    "write",
)

# A step has room for this many rows of short texts, or for one text of any length.
_STEP_ROWS = 1024
_STEP_TEXTS = 512
_LONGEST = 65536

_GGUF_POOLING = {1: "mean", 2: "cls", 3: "lasttoken", 4: "rank"}
_OLD_POOLING_KEYS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Identity": lambda x: x, "Sigmoid": sigmoid, "Tanh": tanh, "GELU": gelu, "SiLU": silu}

_SETTINGS_WITHOUT_EFFECT = ["similarity_fn_name", "model_type", "keep_in_fp32_modules"]
_TRANSFORMER_WITHOUT_EFFECT = [
    "transformer_task",
    "modality_config",
    "module_output_name",
    "unpad_inputs",
    "processing_kwargs={}",
    'processing_kwargs={"chat_template": {"add_generation_prompt": false}}',
]


def _last_name(python_name):
    return str(python_name).split(".")[-1]


def _activation(python_name):
    return _ACTIVATIONS.get(_last_name(python_name)) or fail("the activation %s is not implemented" % python_name)


def module_config(checkpoint, kind):
    """The settings of the first module of a class, or None."""
    steps = [step for step in checkpoint.modules["steps"] if _last_name(step["type"]) == kind]
    return source(steps[0]["path"] + "/config.json", steps[0]["config"]) if steps else None


def states_pooling(checkpoint):
    """Whether a language model's checkpoint asks to be an embedding model, and may be one."""
    if checkpoint.container != "gguf":
        return len(checkpoint.modules["steps"]) > 1
    is_stated = checkpoint.settings.get(checkpoint.settings["general.architecture"] + ".pooling_type", 0) != 0
    if is_stated and not checkpoint.embeds:
        fail("this model only embeds or scores texts: use `embed`, `rerank` or `serve`")
    return is_stated


def stated_pooling(checkpoint, cfg, default):
    """The `mode`, in the words of sentence-transformers or "rank", and whether it `skips_prompt`."""
    if cfg.gguf:
        number = given(cfg, "pooling_type", 0)
        mode = _GGUF_POOLING.get(number) if number else default
        return struct(mode=mode or fail("pooling_type = %r is not implemented" % number), skips_prompt=False)
    own = module_config(checkpoint, "Pooling")
    if not own:
        if len(checkpoint.modules["steps"]) > 1 and not module_config(checkpoint, "LogitScore"):
            fail("modules.json lists no Pooling")
        return struct(mode=default, skips_prompt=False)
    if not own.raw:
        fail("%s is missing" % own.place)
    modes = [mode for key, mode in _OLD_POOLING_KEYS.items() if given(own, key)] or ["mean"]
    modes = given(own, "pooling_mode", modes)
    modes = modes if type(modes) == "list" else [modes]
    if len(modes) != 1 or modes[0] not in ["cls", "lasttoken", "mean", "max", "mean_sqrt_len_tokens"]:
        fail("%s: pooling by %r is not implemented" % (own.place, modes))
    no_effect(own, "word_embedding_dimension", "embedding_dimension")
    skips_prompt = not flag(own, "include_prompt", None, True)
    refuse_unread(own)
    return struct(mode=modes[0], skips_prompt=skips_prompt)


def text_entry(cfg, w, token_types=1, embedding_scale=1):
    """Starts the entry. Gives its inputs, and the tokens' embeddings as `x`."""
    longest = min(cfg.context, _LONGEST)
    max_length(longest)
    entry("encode", {"prefill": {"rows": max(longest, _STEP_ROWS), "texts": _STEP_TEXTS}})
    tokens = input("tokens", "index", ["rows"], limit=cfg.vocabulary)
    return struct(
        positions=input("positions", "index", ["rows"], limit=longest),
        token_types=input("token_types", "index", ["rows"], limit=token_types),
        firsts=input("firsts", "index", ["texts"], limit="rows"),
        lasts=input("lasts", "index", ["texts"], limit="rows"),
        x=named("embeddings", scale(embedding(tokens, w("token_embd")), embedding_scale)),
        longest=longest,
    )


def text_layers(x, w, cfg, layer, inputs, mode, causal=False, finish=lambda x: x, **shared):
    """Runs a decoder's kind of `layer` on texts, then `finish`, and pools each text's rows.

    Unless it is `causal`, a window is the number of rows that a row sees to either side of it.
    """

    def attend(q, k, v, window=None):
        before = (window - 1 if causal else window) if window else inputs.longest
        return text_attention(q, k, v, inputs.positions, cfg.head_size, cfg.scale, before, 0 if causal else before)

    wanted = {"cls": inputs.firsts, "lasttoken": inputs.lasts}.get(mode)
    x = finish(layers(x, w, cfg, layer, wanted, attend=attend, **shared))
    if wanted:
        return x
    return named("pooled", pool_rows(x, inputs.firsts, inputs.lasts, mode == "max", mode == "mean_sqrt_len_tokens"))


def _dense(x, step, cfg, in_gguf):
    own, stem = source(step["path"] + "/config.json", step["config"]), step["path"] + ".linear."
    shape = [count(own, "out_features", None), count(own, "in_features", None)]
    activation = given(own, "activation_function", "Tanh")
    bias = (
        weight(stem + "bias", tensor(stem + "bias", shape[:1]), store="f32") if flag(own, "bias", None, True) else None
    )
    require(own, "use_residual", False)
    for key in ["module_input_name", "module_output_name"]:
        require(own, key, "sentence_embedding")
    refuse_unread(own)
    name = {"2_Dense": "dense_2", "3_Dense": "dense_3"}.get(step["path"])
    matrix = weight((name or "dense") + ".weight", tensor(stem + "weight", shape))
    if in_gguf and name and not bias and _last_name(activation) == "Identity":
        gguf_tensor(matrix)
        write(cfg, name + "_feat_in", shape[1])
        write(cfg, name + "_feat_out", shape[0])
    else:
        gguf_obstacle("it has the module " + step["path"])
    return _activation(activation)(linear(x, matrix, bias))


def _gguf_dense(x, checkpoint, cfg):
    for name in ["dense_2", "dense_3"]:
        no_effect(cfg, name + "_feat_in", name + "_feat_out")
        stored = checkpoint.tensors.get(name + ".weight")
        if stored:
            x = linear(x, gguf_tensor(tensor(name + ".weight", [stored["shape"][0], x.shape[1]])))
    return x


def _declare(checkpoint, cfg, inputs, **fields):
    modules = checkpoint.modules
    settings = source("config_sentence_transformers.json", modules["settings"])
    transformer = source("sentence_bert_config.json", modules["transformer"])
    limit = given(transformer, "max_seq_length", modules["tokenizer_limit"])
    default_prompt = given(settings, "default_prompt_name")
    prompts = given(settings, "prompts", {})
    if default_prompt and prompts.get(default_prompt) and not fields.get("templated"):
        gguf_obstacle("it has a default prompt")
    embedding_model(
        max_tokens=int(min(positive("max_seq_length", min(limit or _LONGEST, _LONGEST), "float"), inputs.longest)),
        prompts={name: text or "" for name, text in prompts.items()},
        default_prompt=default_prompt,
        dimensions=given(settings, "truncate_dim"),
        lowercases=flag(transformer, "do_lower_case", None, False),
        **fields,
    )
    no_effect(settings, "activation_fn", *_SETTINGS_WITHOUT_EFFECT)
    no_effect(transformer, *_TRANSFORMER_WITHOUT_EFFECT)
    for each in [cfg, settings, transformer]:
        refuse_unread(each)


def vectors(x, checkpoint, cfg, inputs, pooling, dense_in_gguf=False):
    """Ends an embedding model, with the modules that follow its pooling. A GGUF file's vectors are normalized."""
    normalizes = cfg.gguf
    if cfg.gguf and dense_in_gguf:
        x = _gguf_dense(x, checkpoint, cfg)
    for index, step in enumerate(checkpoint.modules["steps"]):
        kind = _last_name(step["type"])
        if kind == "Dense" and index > 1 and not normalizes:
            x = _dense(x, step, cfg, dense_in_gguf)
        elif kind == "Normalize" and index > 1:
            normalizes = True
        elif [index, kind] not in [[0, "Transformer"], [1, "Pooling"]]:
            fail("modules.json: %s is not implemented as module %d" % (step["type"], index))
    numbers = [number for number, mode in _GGUF_POOLING.items() if mode == pooling.mode]
    if numbers and not pooling.skips_prompt and not checkpoint.modules["settings"].get("truncate_dim"):
        write(cfg, "pooling_type", numbers[0])
    else:
        gguf_obstacle("it has no name for this pooling")
    output("vectors", x)
    _declare(checkpoint, cfg, inputs, normalizes=normalizes, skips_prompt=pooling.skips_prompt)


def scores(logit, checkpoint, cfg, inputs, gguf_activation="Identity", templated=False):
    """Ends a reranker. As in sentence-transformers, a folder's scores go through a sigmoid unless it says otherwise."""
    for step in checkpoint.modules["steps"]:
        if _last_name(step["type"]) not in ["Transformer", "LogitScore"]:
            fail("modules.json: %s is not implemented for a reranker" % step["type"])
    stated = [
        checkpoint.modules["settings"].get("activation_fn"),
        given(cfg, "sentence_transformers", {}).get("activation_fn"),
        given(cfg, "sbert_ce_default_activation_function"),
        gguf_activation if cfg.gguf else "Sigmoid",
    ]
    write(cfg, "pooling_type", 4)
    no_effect(cfg, "classifier.output_labels")
    output("scores", _activation([name for name in stated if name][0])(logit))
    _declare(checkpoint, cfg, inputs, scores_pairs=True, templated=templated)
