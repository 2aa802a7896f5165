"""Reads a decoder's settings from config.json or GGUF metadata, and refuses those it cannot honour."""

load("lib/quant.star", "recipe")

def _checked(key, value, types):
    if value == None:
        fail("the setting %s is missing" % key)
    if type(value) not in types or not (0 < value and value < 1e30):
        fail("the setting %s must be a positive %s, not %r" % (key, types[0], value))
    return value

def _given(settings, key, default):
    return default if settings.get(key) == None else settings[key]

def count(settings, key, default = None):
    return _checked(key, _given(settings, key, default), ["int"])

def number(settings, key, default = None):
    return float(_checked(key, _given(settings, key, default), ["float", "int"]))

def require(settings, key, *implemented):
    """Refuses a setting that is present with any other value."""
    if settings.get(key) != None and settings[key] not in implemented:
        fail("%s = %r is not implemented" % (key, settings[key]))

# Field: its key in config.json, and in GGUF after the architecture's name.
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

# GGUF keys under the architecture's name that are read elsewhere, or change nothing.
_OTHER_GGUF_KEYS = [
    "attention.value_length",
    "attention.causal",
    "expert_count",
    "expert_used_count",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.original_context_length",
    "rope.scaling.finetuned",
    "tensor_data_layout",
]

def _gguf_settings(checkpoint):
    prefix = checkpoint.settings["general.architecture"] + "."
    settings = {key[len(prefix):]: value for key, value in checkpoint.settings.items() if key.startswith(prefix)}
    for key in settings:
        if key not in _OTHER_GGUF_KEYS and key not in [names[1] for names in _KEYS.values()]:
            fail("the setting %s%s is not implemented" % (prefix, key))
    if "token_embd.weight" in checkpoint.tensors:
        settings["vocab_size"] = checkpoint.tensors["token_embd.weight"]["shape"][0]
    return settings

def decoder_settings(checkpoint, architecture, defaults):
    """`defaults` are those of the family's class in transformers, by field. `raw` holds every setting."""
    gguf = checkpoint.container == "gguf"
    raw = _gguf_settings(checkpoint) if gguf else checkpoint.settings
    key = {field: names[int(gguf)] for field, names in _KEYS.items()}
    defaults = {} if gguf else defaults
    cfg = {field: count(raw, key[field], defaults.get(field)) for field in ["hidden", "ffn", "layers", "heads", "vocabulary", "context"]}
    cfg["kv_heads"] = count(raw, key["kv_heads"], cfg["heads"])
    cfg["head_size"] = count(raw, key["head_size"], defaults.get("head_size", cfg["hidden"] // cfg["heads"]))
    cfg["epsilon"] = number(raw, key["epsilon"], defaults.get("epsilon"))
    if cfg["head_size"] % 2 or cfg["head_size"] > 4096:
        fail("%s must be even and at most 4096, not %d" % (key["head_size"], cfg["head_size"]))

    if gguf:
        require(raw, "attention.value_length", cfg["head_size"])
        require(raw, "attention.causal", True)
        require(raw, "expert_count", 0)
    else:
        require(raw, "hidden_act", "silu", "swish")
        require(raw, "quantization_config")
        require(raw, "is_causal", True)
        for flag in ["attention_bias", "mlp_bias"]:
            require(raw, flag, False)

    gguf_setting("general.architecture", architecture)
    gguf_setting(architecture + ".attention.value_length", cfg["head_size"])
    for field, names in _KEYS.items():
        gguf_setting(architecture + "." + names[1], cfg[field])
    if checkpoint.quant != None:
        gguf_setting("general.file_type", recipe(checkpoint.quant).file_type)
    return struct(architecture = architecture, gguf = gguf, raw = raw, scale = power(cfg["head_size"], -0.5), **cfg)
