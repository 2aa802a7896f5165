"""Whisper: log-mel features, an encoder over 30 seconds of them, and a decoder that attends to what it gives."""

load("lib/decoder.star", "entries", "layers", "logits")
load("lib/encoder.star", "affine", "encoder_layer", "encoder_weights", "feed_forward", "in_layer", "normed")
load("lib/harmless.star", "PROCESSOR")
load("lib/languages.star", "language_code")
load("lib/mel.star", "log_mel")
load(
    "lib/ops.star",
    "add",
    "add_bias",
    "columns",
    "cross_attention",
    "embedding",
    "filled",
    "gelu",
    "join_heads",
    "kv_panels",
    "linear",
    "scale",
    "text_attention",
    "unfold",
)
load(
    "lib/settings.star",
    "count",
    "decoder_settings",
    "extended",
    "given",
    "no_effect",
    "positive",
    "refuse_unread",
    "require",
    "source",
)
load("lib/weights.star", "held")

ARCHITECTURES = ["whisper"]

_KEYS = {
    "hidden": ("d_model", None),
    "ffn": ("decoder_ffn_dim", None),
    "layers": ("decoder_layers", None),
    "heads": ("decoder_attention_heads", None),
    "context": ("max_target_positions", None),
}
_DEFAULTS = {"hidden": 384, "ffn": 1536, "layers": 4, "heads": 6, "vocabulary": 51865, "context": 448, "epsilon": 1e-5}

# For training and for classifiers; and what generation_config.json says too.
NO_EFFECT = [
    "is_encoder_decoder",
    "num_hidden_layers",
    "apply_spec_augment",
    "mask_*",
    "classifier_proj_size",
    "use_weighted_layer_sum",
    "forced_decoder_ids",
    "alignment_heads",
    "return_timestamps",  # the caller says
]


def _weights(checkpoint, cfg, half, outside):
    square, vector = [cfg.hidden, cfg.hidden], [cfg.hidden]
    tensors = outside | {
        "ln1": ("self_attn_layer_norm", vector),
        "cross_norm": ("encoder_attn_layer_norm", vector),
        "ln2": ("final_layer_norm", vector),
        "ffn_up": ("fc1", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("fc2", [cfg.hidden, cfg.ffn]),
        half + "_norm": (half + ".layer_norm", vector),
    }
    for ours, theirs in [("attn", "self_attn"), ("cross", "encoder_attn")]:
        tensors |= {"%s_%s" % (ours, part): ("%s.%s_proj" % (theirs, part), square) for part in ["q", "k", "v", "out"]}
    return encoder_weights(checkpoint, tensors, half + ".layers", cfg.layers, prefix=half, for_images=False)


def _project(h, w):
    return [affine(h, w, "attn_q"), linear(h, w("attn_k")), affine(h, w, "attn_v")]


def _aligning_heads(cfg):
    """The layer and the number of each head that follows the speech. A distilled model may list its teacher's."""
    pairs = given(cfg.generation, "alignment_heads") or []
    return (
        pairs
        if all([0 <= layer and layer < cfg.layers and 0 <= head and head < cfg.heads for layer, head in pairs])
        else []
    )


def _of_aligning_heads(by_layer, cfg):
    heads = [columns(by_layer[layer], head * cfg.head_size, cfg.head_size) for layer, head in _aligning_heads(cfg)]
    joined = heads[0]
    for head in heads[1:]:
        joined = join_heads(joined, head, 1)
    return joined


def _encoder(checkpoint, cfg, decoder_weights, decoder):
    """Gives the keys and values that each layer of the decoder attends to."""
    outside = {
        "conv1": ("encoder.conv1", [cfg.hidden, cfg.bins, 3]),
        "conv2": ("encoder.conv2", [cfg.hidden, cfg.hidden, 3]),
        "encoder_places": held("encoder.embed_positions", [cfg.rows, cfg.hidden], exact=True),
    }
    w, frames = _weights(checkpoint, cfg, "encoder", outside), 2 * cfg.rows
    entry("hear", {"prefill": {}})
    section("convolutions")
    x = scale(add_bias(input("features", "f32", [frames, cfg.bins]), filled(4.0, cfg.bins)), 0.25)
    for name, stride in [("conv1", 1), ("conv2", 2)]:
        places = input(name + "_places", "index", [frames // stride], limit=frames)
        x = gelu(affine(unfold(x, places, 3, stride, before=1, by_column=True), w, name))
    x = named("placed", add(x, embedding(input("positions", "index", [cfg.rows], limit=cfg.rows), w("encoder_places"))))
    for index in range(cfg.layers):
        own = in_layer(w, index)
        x = encoder_layer(x, own, cfg, lambda h: _project(h, own), gelu)
    section("")
    x, memories, keys = normed(x, w, "encoder_norm", cfg), [], []
    for index in range(decoder.layers):
        own = in_layer(decoder_weights, index, "for layer")
        keys.append(linear(x, own("cross_k")))
        memories.append(kv_panels(keys[-1], affine(x, own, "cross_v"), decoder.head_size))
        output("memory_%d" % index, memories[-1])
    if _aligning_heads(decoder):
        output("keys", _of_aligning_heads(keys, decoder))
    return memories


def layer(x, w, step, cfg):
    q, k, v = _project(normed(x, w, "ln1", cfg), w)
    mixed = step.attend(q, k, v)
    x = step.keep(named("attended", add(x, affine(mixed, w, "attn_out"))))
    q = affine(normed(x, w, "cross_norm", cfg), w, "cross_q")
    step.cross_queries.append(q)
    heard = cross_attention(q, step.memories[step.index], cfg.head_size, cfg.scale)
    return feed_forward(named("heard", add(x, affine(heard, w, "cross_out"))), w, cfg, gelu)


def _decode(x, positions, w, cfg, wanted, memories, **more):
    """Gives the last layer's rows, and each layer's queries of the speech."""
    memories = [input("memory_%d" % index, "f16", memory.shape) for index, memory in enumerate(memories)]
    x = named("placed", add(x, embedding(positions, w("decoder_places"))))
    cross_queries = []
    return layers(x, w, cfg, layer, wanted, memories=memories, cross_queries=cross_queries, **more), cross_queries


def _align(w, cfg, memories):
    """Reads a window's tokens again, for the queries from which the times of words follow."""
    entry("align", {"prefill": {"rows": cfg.context}})
    x = embedding(input("tokens", "index", ["rows"], limit=cfg.vocabulary), w("token_embd"))
    positions = input("positions", "index", ["rows"], limit=cfg.context)
    attend = lambda q, k, v: text_attention(q, k, v, positions, cfg.head_size, cfg.scale, cfg.context, 0)
    _, queries = _decode(x, positions, w, cfg, None, memories, attend=attend)
    output("queries", scale(_of_aligning_heads(queries, cfg), cfg.scale))


def _presets(generation, languages, tasks):
    """A fine-tuned model may name its language and its task. Older ones force their tokens instead."""
    language, task = given(generation, "language"), given(generation, "task")
    if language == None and task == None:
        forced = dict(given(generation, "forced_decoder_ids") or [])
        language = {own: code for code, own in languages.items()}.get(forced.get(1))
        task = {own: name for name, own in tasks.items()}.get(forced.get(2))
    if language != None and (type(language) != "string" or language_code(language) not in languages):
        fail("the language %r of generation_config.json is not in its lang_to_id" % (language,))
    if task not in [None, "transcribe", "translate"]:
        fail("the task %r of generation_config.json is neither transcribe nor translate" % (task,))
    return {
        "default_language": None if language == None else languages[language_code(language)],
        "always_translates": task == "translate",
    }


def _steering(generation):
    """The tokens that generation_config.json names."""

    def token(key):
        return positive("%s of generation_config.json" % key, given(generation, key), zero_too=True)

    no_effect(generation, "lang_to_id", "language", "task")  # only a multilingual model heeds them
    languages = given(generation, "lang_to_id") or {} if given(generation, "is_multilingual", True) else {}
    tasks = given(generation, "task_to_id") or {}
    if given(generation, "is_multilingual") and not (languages and "transcribe" in tasks and "translate" in tasks):
        fail("generation_config.json has no lang_to_id or no task_to_id")
    languages = {name.strip("<|>"): own for name, own in languages.items()}
    return (_presets(generation, languages, tasks) if languages else {}) | {
        "start": token("decoder_start_token_id"),
        "end": token("eos_token_id"),
        "no_timestamps": token("no_timestamps_token_id"),
        "no_speech": token("no_timestamps_token_id") - 1,
        "previous": given(generation, "prev_sot_token_id") or token("no_timestamps_token_id") - 2,
        "languages": languages,
        "transcribe": tasks.get("transcribe", 0),
        "translate": tasks.get("translate", 0),
        "suppressed": given(generation, "suppress_tokens") or [],
        "suppressed_at_first": given(generation, "begin_suppress_tokens") or [],
        "latest_first_timestamp": given(generation, "max_initial_timestamp_index") or 50,
    }


def build(checkpoint):
    gguf_obstacle("llama.cpp has no speech recognition")
    cfg = decoder_settings(checkpoint, "whisper", _DEFAULTS, _KEYS)
    require(cfg, "activation_function", "gelu")
    require(cfg, "scale_embedding", False)
    listener = extended(
        cfg,
        layers=min(count(cfg, "encoder_layers", None, 4), len(checkpoint.tensors)),
        ffn=count(cfg, "encoder_ffn_dim", None, 1536),
        head_size=cfg.hidden // count(cfg, "encoder_attention_heads", None, 6),
        bins=count(cfg, "num_mel_bins", None, 80),
        rows=count(cfg, "max_source_positions", None, 1500),
    )
    audio = source("the settings of its feature extractor", checkpoint.processor)
    rate, hop, frame = [
        count(audio, key, None, usual) for key, usual in [("sampling_rate", 16000), ("hop_length", 160), ("n_fft", 400)]
    ]
    require(audio, "feature_size", listener.bins)
    require(audio, "dither", 0)
    require(audio, "nb_max_frames", 2 * listener.rows)
    require(audio, "n_samples", 2 * listener.rows * hop)
    require(audio, "chunk_length", 2 * listener.rows * hop / rate)
    no_effect(audio, "padding_value=0", 'padding_side="right"', "mel_filters", *PROCESSOR)  # the filters are computed
    refuse_unread(audio)
    alignment = {"heads": len(_aligning_heads(cfg)), "median_width": count(cfg, "median_filter_width", None, 7)}
    alignment = alignment if alignment["heads"] else None
    speech(sample_rate=rate, hop=hop, dynamic_range=8, alignment=alignment, **_steering(cfg.generation))
    entry("features", {"prefill": {"frames": 2 * listener.rows}})
    output("log_mel", log_mel(input("frames", "f32", ["frames", frame]), rate, listener.bins, highest=8000))

    tied = "proj_out.weight" not in checkpoint.tensors and given(cfg, "tie_word_embeddings", True)
    outside = {
        "output": ("decoder.embed_tokens" if tied else "proj_out", [cfg.vocabulary, cfg.hidden]),
        "token_embd": ("decoder.embed_tokens", [cfg.vocabulary, cfg.hidden]),
        "decoder_places": held("decoder.embed_positions", [cfg.context, cfg.hidden], exact=True),
    }
    w = _weights(checkpoint, cfg, "decoder", outside)
    memories = _encoder(checkpoint, listener, w, cfg)
    if alignment:
        _align(w, cfg, memories)
    inputs = entries(cfg, w)
    x, _ = _decode(inputs.x, inputs.positions, w, cfg, inputs.wanted, memories)
    logits(normed(x, w, "decoder_norm", cfg), w, cfg)
