"""SmolVLM and Idefics3: Llama, with a SigLIP encoder that reads an image as tiles and an overview."""

load("lib/encoder.star", "encoder_weights")
load("lib/ops.star", "linear")
load("lib/settings.star", "count", "extended", "given", "positive", "require", "write")
load("lib/siglip.star", "siglip", "siglip_settings", "siglip_tensors")
load("lib/vision.star", "merged", "nested", "see", "sees", "vision_settings")
load("llama.star", build_llama="build", llama_no_effect="NO_EFFECT")

ARCHITECTURES = ["idefics3", "smolvlm", "llama+idefics3"]

# Some repeat what the encoder and the processor read. The code that trained these models left the others.
NO_EFFECT = llama_no_effect + [
    "scale_factor",
    "size",
    "max_image_size",
    "image_seq_len",
    "pixel_shuffle_factor",
    "perceiver_config",
    "use_base_siglip",
    "use_resampler=false",
    "qk_layer_norms=false",
    "use_reentrant_checkpointing",
]

_DEFAULTS = {"hidden": 1152, "ffn": 3072, "layers": 12, "heads": 16, "patch": 32}
_PROCESSOR = {"image_mean": 0.5, "image_std": 0.5, "do_normalize": True, "resample": 1}
_MAX_LONGEST = 4096
_AROUND = "<fake_token_around_image>"


def _steps(checkpoint, cfg):
    tile, rows = cfg.tile, (cfg.side // cfg.merge) * (cfg.side // cfg.merge)
    require(cfg.processor, "image_seq_len", rows)
    longest = (
        count(cfg, None, "preproc_image_size", tile)
        if cfg.gguf
        else nested(cfg.processor, "size", "longest_edge", 1456)
    )
    if longest > _MAX_LONGEST or (
        not cfg.gguf and nested(cfg.processor, "max_image_size", "longest_edge", 364) != tile
    ):
        fail("an image's size must be at most %d, and max_image_size that of the encoder" % _MAX_LONGEST)
    if checkpoint.image_tokens:
        if checkpoint.image_tokens < rows:
            fail("an image takes at least %d tokens" % rows)
        longest = min(longest, tile * max(1, int(power(checkpoint.image_tokens // rows - 1, 0.5))))
    tiles = -(-longest // tile) if given(cfg.processor, "do_image_splitting", True) else 1
    write(cfg, "preproc_image_size", longest if tiles > 1 else tile)
    sizes = {
        "ratio": "width / height",
        "short": "floor(width >= height ? %d / ratio : %d * ratio)" % (longest, longest),
        "even": "max(2 * ceil(short / 2), 1)",
        "fitted_width": "width >= height ? %d : even" % longest,
        "fitted_height": "width >= height ? even : %d" % longest,
        "fitted_ratio": "fitted_width / fitted_height",
        "long": str(tiles * tile),
        "tiled": "floor(fitted_ratio >= 1 ? long / fitted_ratio : long * fitted_ratio)",
        "whole": "max(ceil(tiled / %d), 1) * %d" % (tile, tile),
    }
    return rows, {
        "sizes": sizes.items(),
        "resizes": [
            ("fitted_width", "fitted_height"),
            ("fitted_ratio >= 1 ? long : whole", "fitted_ratio >= 1 ? whole : long"),
        ],
        "tile": tile,
        "placeholder": "<image>",
        "before": _AROUND + "<global-img>",
        "before_tiles": [
            [("\n" if y and not x else "") + _AROUND + "<row_%d_col_%d>" % (y + 1, x + 1) for x in range(tiles)]
            for y in range(tiles)
        ],
        "before_overview": "\n\n" + _AROUND + "<global-img>",
        "after": _AROUND,
    }


def _encoder(checkpoint, text):
    cfg = siglip_settings(vision_settings(checkpoint, "idefics3", text, _DEFAULTS | _PROCESSOR))
    merge = given(cfg, "projector.scale_factor") if cfg.gguf else checkpoint.settings.get("scale_factor", 2)
    cfg = extended(cfg, merge=write(cfg, "projector.scale_factor", positive("scale_factor", merge)))
    tensors = siglip_tensors(cfg, "vision_model") | {
        "mm.model.fc": ("connector.modality_projection.proj", [text.hidden, cfg.hidden * cfg.merge * cfg.merge]),
    }
    w = encoder_weights(checkpoint, tensors, "vision_model.encoder.layers", cfg.layers)
    rows, steps = _steps(checkpoint, cfg)
    image = see(cfg, rows, cfg.merge, cfg.side, **steps)
    output("embeddings", linear(merged(siglip(image, w, cfg), image, cfg), w("mm.model.fc")))


def build(checkpoint):
    kind = checkpoint.settings.get("text_config", {}).get("model_type", "llama")
    if kind != "llama":
        fail("a text model of the type %r is not implemented" % kind)
    text = build_llama(checkpoint, sees(checkpoint))
    if sees(checkpoint):
        _encoder(checkpoint, text)
