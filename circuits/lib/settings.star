"""Reads a decoder's settings from config.json or GGUF metadata, and refuses those it cannot honour.

Each setting must be read or declared to have no effect, or else refuse_unread refuses it. A GGUF key is given
without the architecture's name. What is read under one is also what `convert` writes there.
"""

load("lib/harmless.star", "CONFIG", "GENERATION")
load("lib/quant.star", "recipe")


def positive(key, value, kind="int", zero_too=False):
    if value == None:
        fail("the setting %s is missing" % key)
    if type(value) not in [kind, "int"] or not ((0 <= value if zero_too else 0 < value) and value < 1e30):
        fail("the setting %s must be a positive %s, not %r" % (key, kind, value))
    return float(value) if kind == "float" else value


def given(cfg, key, default=None):
    """A setting of the checkpoint's own container, unchecked."""
    cfg.asked[key] = True
    return default if cfg.raw.get(key) == None else cfg.raw[key]


def no_effect(cfg, *keys):
    """Declares settings that change nothing. A key may start or end with *, and "key=JSON" admits one value."""
    for key in keys:
        cfg.asked[key] = True


def write(cfg, gguf_key, value):
    gguf_setting(cfg.architecture + "." + gguf_key, value, projector=cfg.architecture.startswith("clip"))
    return value


def _read(cfg, config_key, gguf_key, default, check):
    key = gguf_key if cfg.gguf else config_key
    value = check(key, given(cfg, key, default))
    return write(cfg, gguf_key, value) if gguf_key else value


def count(cfg, config_key, gguf_key, default=None):
    """A default of 0 makes 0 a valid value too."""
    return _read(cfg, config_key, gguf_key, default, lambda key, value: positive(key, value, "int", default == 0))


def count_or_zero(cfg, config_key, gguf_key, default):
    """A count that may be 0, as it is if GGUF does not state it or config.json has a null."""
    return count(cfg, config_key, gguf_key, 0 if cfg.gguf or config_key in cfg.raw else default)


def number(cfg, config_key, gguf_key, default=None):
    return _read(cfg, config_key, gguf_key, default, lambda key, value: positive(key, value, "float", default == 0))


def flag(cfg, config_key, gguf_key, default):
    def check(key, value):
        return value if type(value) == "bool" else fail("the setting %s must be true or false, not %r" % (key, value))

    return _read(cfg, config_key, gguf_key, default, check)


def each_layer(cfg, key, default, meanings=None):
    """A value for each layer, from a list or from one for all. `meanings` translates them; else they are counts."""
    values = given(cfg, key, default)
    values = values if type(values) == "list" else [values] * cfg.layers
    if len(values) < cfg.layers:
        fail("the setting %s has %d entries for %d layers" % (key, len(values), cfg.layers))
    for value in values:
        if meanings and value not in meanings.keys():
            fail("%r in %s is not implemented" % (value, key))
    return [meanings[value] if meanings else positive(key, value, zero_too=True) for value in values[: cfg.layers]]


def require(cfg, key, *implemented):
    """Refuses a setting that is present with any other value."""
    if given(cfg, key) != None and given(cfg, key) not in implemented:
        fail("%s = %r is not implemented" % (key, given(cfg, key)))


def extended(cfg, **more):
    return struct(**({field: getattr(cfg, field) for field in dir(cfg)} | more))


def source(place, raw, architecture=None, gguf=False):
    """Settings, with a record of those that have been asked for. `place` names them in a refusal."""
    return struct(place=place, architecture=architecture, gguf=gguf, raw=raw, asked={})


_GGUF_WITHOUT_EFFECT = ["tensor_data_layout", "rope.scaling.finetuned", "rope.scaling.original_context_length"]


def refuse_unread(cfg):
    """A setting that was neither read nor declared to have no effect may be a missing feature."""
    known = [key for key in cfg.asked if key != None]
    if cfg.gguf:
        # Converters write 0 or false for a feature that the model lacks.
        stated = {cfg.architecture + "." + key: value for key, value in cfg.raw.items() if value != 0}
        refuse_unknown(cfg.place, stated, [cfg.architecture + "." + key for key in known + _GGUF_WITHOUT_EFFECT])
    else:
        refuse_unknown(cfg.place, cfg.raw, known)


def _decoder_source(checkpoint, architecture):
    raw = checkpoint.settings
    if checkpoint.container == "gguf":
        prefix = raw["general.architecture"] + "."
        raw = {key[len(prefix) :]: value for key, value in raw.items() if key.startswith(prefix)}
        if "token_embd.weight" in checkpoint.tensors:
            raw["vocab_size"] = checkpoint.tensors["token_embd.weight"]["shape"][0]
        return source("its metadata", raw, architecture, gguf=True)

    if type(raw.get("text_config")) == "dict":
        raw = raw | raw["text_config"] | {key: raw[key] for key in ["tie_word_embeddings"] if key in raw}
    cfg = source("config.json", raw, architecture)
    no_effect(cfg, "text_config", "vision_config", "audio_config", *CONFIG)

    # As in transformers, config.json says how to generate only where there is no generation_config.json.
    no_effect(cfg, *[key.partition("=")[0] if checkpoint.generation else key for key in GENERATION])
    return cfg


_MAX_FRESH_LAYERS = 256

# Field: its key in config.json, and in GGUF.
_KEYS = {
    "hidden": ("hidden_size", "embedding_length"),
    "ffn": ("intermediate_size", "feed_forward_length"),
    "layers": ("num_hidden_layers", "block_count"),
    "heads": ("num_attention_heads", "attention.head_count"),
    "kv_heads": ("num_key_value_heads", "attention.head_count_kv"),
    "head_size": ("head_dim", "attention.key_length"),
    "vocabulary": ("vocab_size", "vocab_size"),
    "context": ("max_position_embeddings", "context_length"),
    "epsilon": ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
}


def head_size(key, value):
    if positive(key, value) % 2 or value > 4096:
        fail("%s must be even and at most 4096, not %d" % (key, value))
    return value


def _check_quantization(cfg):
    """The tensors of these methods are read with their scales, and each says its own format."""
    stated = given(cfg, "quantization_config")
    if type(stated) != "dict" or stated.get("quant_method") not in ["fp8", "mxfp4"]:
        require(cfg, "quantization_config")


def decoder_settings(checkpoint, architecture, defaults, keys={}, by_layer=[], gguf_qk=None, causal=True, own=[]):
    """`defaults` are those of the family's class in transformers, by field, and `keys` its own names for fields.

    Of a field that GGUF may list `by_layer`, this gives the largest. `gguf_qk` says how GGUF holds the rows of Q and K:
    "unchanged", or "permuted" so that RoPE pairs neighbours. The field `permuted` says whether this checkpoint's are.
    Biases, and values of another size than keys, are refused unless the family reads those settings as its `own`.
    """
    if gguf_qk not in [None, "unchanged", "permuted"]:
        fail('gguf_qk must be "unchanged" or "permuted", not %r' % gguf_qk)
    cfg, keys = _decoder_source(checkpoint, architecture), _KEYS | keys
    defaults = {} if cfg.gguf else defaults

    def field(name, default=None):
        key = keys[name][int(cfg.gguf)]
        if name in by_layer and type(given(cfg, key)) == "list":
            return max([1] + [positive(key, size, zero_too=True) for size in given(cfg, key)])
        return count(cfg, default=defaults.get(name, default), *keys[name])

    fields = {name: field(name) for name in ["hidden", "ffn", "layers", "heads", "vocabulary", "context"]}
    if checkpoint.blank and fields["layers"] > _MAX_FRESH_LAYERS:
        fail("%s is %d; the limit is %d" % (keys["layers"][0], fields["layers"], _MAX_FRESH_LAYERS))
    if not checkpoint.blank and fields["layers"] > len(checkpoint.tensors):
        fail(
            "%s is %d, but there are only %d tensors"
            % (keys["layers"][int(cfg.gguf)], fields["layers"], len(checkpoint.tensors))
        )
    fields["kv_heads"] = field("kv_heads", fields["heads"])
    size = head_size(keys["head_size"][int(cfg.gguf)], field("head_size", fields["hidden"] // fields["heads"]))
    if "attention.value_length" not in own:
        require(cfg, "attention.value_length", write(cfg, "attention.value_length", size))
    for key in ["attention.causal", "is_causal"]:
        require(cfg, key, causal)
    if not causal:
        write(cfg, "attention.causal", False)
    for key in ["attention_bias", "mlp_bias"]:
        if key not in own:
            require(cfg, key, False)
    _check_quantization(cfg)
    require(cfg, "hidden_act", *defaults.get("activations", ["silu", "swish"]))

    if cfg.raw.get("layer_types") == ["full_attention"] * fields["layers"]:
        no_effect(cfg, "layer_types")
    generation = source("generation_config.json", checkpoint.generation)
    no_effect(generation, *GENERATION)

    padding = cfg.raw.get(keys.get("padding_token", "pad_token_id"), defaults.get("padding_token"))
    gguf_setting("general.architecture", architecture)
    if checkpoint.quant != None:
        gguf_setting("general.file_type", recipe(checkpoint.quant).file_type)
    return extended(
        cfg,
        generation=generation,
        gguf_qk=gguf_qk,
        permuted=cfg.gguf and gguf_qk == "permuted",
        head_size=size,
        padding_token=padding % fields["vocabulary"] if type(padding) == "int" else None,
        scale=power(size, -0.5),
        epsilon=number(cfg, default=defaults.get("epsilon"), *keys["epsilon"]),
        tied=cfg.gguf or given(cfg, "tie_word_embeddings", defaults.get("tied")) == True,
        **fields,
    )
