"""What image encoders share: their settings in either container, and the entry that they are."""

load("lib/harmless.star", "CONFIG", "GENERATION", "PROCESSOR")
load("lib/ops.star", "add", "columns", "unfold")
load(
    "lib/settings.star",
    "count",
    "extended",
    "given",
    "no_effect",
    "number",
    "positive",
    "refuse_unread",
    "require",
    "source",
    "write",
)

# Field: its key in vision_config, and in an mmproj file.
_KEYS = {
    "hidden": ("hidden_size", "embedding_length"),
    "ffn": ("intermediate_size", "feed_forward_length"),
    "layers": ("num_hidden_layers", "block_count"),
    "heads": ("num_attention_heads", "attention.head_count"),
    "patch": ("patch_size", "patch_size"),
}

_ARCHITECTURE = "clip.vision"

# Images are RGB and go through the encoder one by one, unpadded. There is no video and no sound.
_PROCESSOR_WITHOUT_EFFECT = [
    "do_convert_rgb",
    "do_pad",
    "data_format",
    "device",
    "disable_grouping",
    "default_to_square",
    "do_center_crop=false",
    "video_*",
    "audio_*",
]

# An activation function, and the flag that stands for it in an mmproj file.
_ACTIVATIONS = {"gelu_pytorch_tanh": "clip.use_gelu", "silu": "clip.use_silu"}

# By Pillow's numbers.
_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}


def sees(checkpoint):
    """Whether the checkpoint has an image encoder that is wanted."""
    has_one = checkpoint.projector != None or type(checkpoint.settings.get("vision_config")) == "dict"
    return has_one and checkpoint.image_tokens != 0


def _sources(checkpoint):
    """The encoder's settings and the image processor's."""
    if checkpoint.container == "gguf":
        prefix = _ARCHITECTURE + "."
        own = {key.removeprefix(prefix): value for key, value in checkpoint.settings.items() if key.startswith(prefix)}
        cfg = source("its mmproj file", own, _ARCHITECTURE, gguf=True)
        return cfg, cfg
    if not checkpoint.processor:
        fail("its image encoder needs preprocessor_config.json; --image-tokens 0 leaves the encoder out")
    cfg = source("vision_config of config.json", checkpoint.settings["vision_config"], _ARCHITECTURE)
    no_effect(cfg, "tie_word_embeddings", *(CONFIG + GENERATION))
    processor = source("the settings of its processor", checkpoint.processor, _ARCHITECTURE)
    no_effect(processor, *(PROCESSOR + _PROCESSOR_WITHOUT_EFFECT))
    return cfg, processor


def _channels(cfg, key, default):
    values = given(cfg, key, default)
    values = values if type(values) == "list" else [values] * 3
    if len(values) != 3 or [value for value in values if type(value) not in ["int", "float"]]:
        fail("the setting %s must have a number for each of 3 channels, not %r" % (key, values))
    return [f32(value) for value in values]


def _levels(processor, defaults):
    """Each channel's levels, with the roundings of transformers."""
    mean, spread = [_channels(processor, key, defaults[key]) for key in ["image_mean", "image_std"]]
    if not given(processor, "do_normalize", processor.gguf or defaults["do_normalize"]):
        mean, spread = [0.0] * 3, [1.0] * 3
    factor = number(processor, "rescale_factor", None, 1 / 255) if not processor.gguf else 1 / 255
    if f32(factor) != f32(1 / 255):
        gguf_obstacle("its rescale_factor is not 1/255")
    pairs = zip(write(processor, "image_mean", mean), write(processor, "image_std", spread))
    return [
        f32(f32(f32(level * factor) - centre) / positive("image_std", unit, "float"))
        for centre, unit in pairs
        for level in range(256)
    ]


def vision_settings(checkpoint, projector, text, defaults, keys={}):
    """`defaults` are those of transformers, for the fields and the image processor. `text` is the decoder's settings.

    Its `processor` is a source of settings too; in GGUF, the same one.
    """
    cfg, processor = _sources(checkpoint)
    gguf, keys = cfg.gguf, _KEYS | keys
    fields = {name: count(cfg, default=None if gguf else defaults[name], *pair) for name, pair in keys.items()}
    if fields["layers"] > len(checkpoint.tensors):
        fail(
            "the image encoder has %d layers, but there are only %d tensors"
            % (fields["layers"], len(checkpoint.tensors))
        )
    activation = defaults.get("activation", "gelu_pytorch_tanh")
    for key in ["hidden_act", "hidden_activation"]:
        require(cfg, key, activation)
    for key in ["num_channels", "in_channels", "in_chans"]:
        require(cfg, key, 3)
    for key in ["do_resize", "do_rescale"]:
        require(processor, key, True)
    require(processor, "patch_size", fields["patch"])
    require(processor, "resample", *_FILTERS.keys())
    if given(processor, "resample", defaults["resample"]) != defaults["resample"]:
        gguf_obstacle("it resamples images in another way than its family")
    require(cfg, "projection_dim", write(cfg, "projection_dim", text.hidden))
    require(cfg, "projector_type", projector)

    general = {"general.architecture": "clip", "general.type": "mmproj", "clip.projector_type": projector}
    for key, value in (general | {"clip.has_vision_encoder": True, _ACTIVATIONS[activation]: True}).items():
        gguf_setting(key, value, projector=True)
    return extended(
        cfg,
        processor=processor,
        head_size=fields["hidden"] // fields["heads"],
        levels=_levels(processor, defaults),
        filter=_FILTERS[given(processor, "resample", defaults["resample"])],
        **fields,
    )


def nested(cfg, key, inner, default):
    """A count inside a setting, as in size = {"longest_edge": 512}."""
    outer = given(cfg, key, {})
    return positive("%s.%s" % (key, inner), outer.get(inner) or default if type(outer) == "dict" else outer)


def see(cfg, most_rows, merge, limit, **steps):
    """Declares the steps around the encoder, and starts its entry. `limit` bounds a patch's y and x.

    Gives `pixels` with their `y` and `x`, and for each row of the prompt which of the `squares` it is made from. With a
    `window` among the steps, also each patch's position `in_window`.
    """
    refuse_unread(cfg)
    refuse_unread(cfg.processor)
    vision(**({"filter": cfg.filter, "patch": cfg.patch, "merge": merge, "levels": cfg.levels} | steps))
    entry("see", {"prefill": {"patches": most_rows * merge * merge, "rows": most_rows}})
    section("patches")
    return struct(
        pixels=input("pixels", "f32", ["patches", 3 * cfg.patch * cfg.patch]),
        y=input("y", "index", ["patches"], limit=limit),
        x=input("x", "index", ["patches"], limit=limit),
        squares=input("squares", "index", ["rows"], limit="patches"),
        in_window=input("in_window", "index", ["patches"], limit="patches") if steps.get("window") else None,
    )


def merged(x, image, cfg):
    """A row for each square, with those of its patches side by side."""
    return unfold(x, image.squares, cfg.merge * cfg.merge, cfg.merge * cfg.merge)


def summed(x, image, cfg):
    """A row for each square: the sum of those of its patches."""
    squares = merged(x, image, cfg)
    total = columns(squares, 0, cfg.hidden)
    for patch in range(1, cfg.merge * cfg.merge):
        total = add(total, columns(squares, patch * cfg.hidden, cfg.hidden))
    return total
