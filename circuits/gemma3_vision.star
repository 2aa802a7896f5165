"""The image encoder of Gemma 3: SigLIP on the whole image, stretched to a square, and then the means of squares of patches."""

load("lib/encoder.star", "encoder_weights")
load("lib/ops.star", "linear", "rms_norm", "scale")
load("lib/settings.star", "count", "extended", "no_effect", "positive", "require", "write")
load("lib/siglip.star", "siglip", "siglip_settings", "siglip_tensors")
load("lib/vision.star", "nested", "see", "summed", "vision_settings")
load("lib/weights.star", "held")

# It is part of gemma3.star.
ARCHITECTURES = []

_DEFAULTS = {"hidden": 768, "ffn": 3072, "layers": 12, "heads": 12, "patch": 16}
_PROCESSOR = {"image_mean": 0.5, "image_std": 0.5, "do_normalize": True, "resample": 2}

# Some GGUF files end here, just before <image_soft_token>.
_TEXT_TOKENS = 262144


def _merge(checkpoint, cfg):
    if cfg.gguf:
        return count(cfg, None, "projector.scale_factor", 4)
    rows = positive("mm_tokens_per_image", checkpoint.settings.get("mm_tokens_per_image", 256))
    across = int(power(rows, 0.5))
    if across * across != rows or cfg.side % across:
        fail("mm_tokens_per_image = %d does not divide %d patches a side into squares" % (rows, cfg.side))
    return write(cfg, "projector.scale_factor", cfg.side // across)


def settings(checkpoint, text):
    """Its `rows` are those that every image takes."""
    cfg = siglip_settings(vision_settings(checkpoint, "gemma3", text, _DEFAULTS | _PROCESSOR))
    merge = _merge(checkpoint, cfg)
    rows = (cfg.side // merge) * (cfg.side // merge)
    if (checkpoint.image_tokens or rows) < rows:
        fail("an image takes %d tokens" % rows)
    if not cfg.gguf and [nested(cfg.processor, "size", side, 224) for side in ["width", "height"]] != [cfg.tile] * 2:
        fail("the processor's size must be the encoder's image_size")
    require(cfg.processor, "image_seq_length", rows)
    require(cfg.processor, "do_pan_and_scan", False)
    no_effect(cfg.processor, "pan_and_scan_*")
    no_effect(cfg, "vision_use_head")  # its result is not read
    return extended(cfg, merge=merge, rows=rows)


def encoder(checkpoint, cfg, text):
    is_nested = any(
        [name.removeprefix("model.").startswith("vision_tower.vision_model.") for name in checkpoint.tensors]
    )
    root = "vision_tower.vision_model" if is_nested else "vision_tower"
    for name in checkpoint.tensors:
        if name.removeprefix("model.").startswith(root + ".head."):
            ignore(name)
    tensors = siglip_tensors(cfg, root) | {
        "mm.soft_emb_norm": held("multi_modal_projector.mm_soft_emb_norm", [cfg.hidden], plus=1),
        "mm.input_projection": held(
            "multi_modal_projector.mm_input_projection_weight", [cfg.hidden, text.hidden], exact=True
        ),
    }
    w = encoder_weights(checkpoint, tensors, root + ".encoder.layers", cfg.layers)
    image = see(
        cfg,
        cfg.rows,
        cfg.merge,
        cfg.side,
        sizes=[],
        resizes=[(str(cfg.tile), str(cfg.tile))],
        tile=cfg.tile,
        placeholder="<start_of_image>",
        row_placeholder="<pad>" if text.vocabulary == _TEXT_TOKENS else "<image_soft_token>",
        before="\n\n<start_of_image>",
        after="<end_of_image>\n\n",
    )
    x = named("pooled", scale(summed(siglip(image, w, cfg), image, cfg), 1 / (cfg.merge * cfg.merge)))
    output("embeddings", linear(rms_norm(x, w("mm.soft_emb_norm"), cfg.epsilon), transposed(w("mm.input_projection"))))
