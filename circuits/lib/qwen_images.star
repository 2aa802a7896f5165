"""What Qwen's models with images share: how an image is sized and embedded, and positions on three axes (M-RoPE)."""

load("lib/ops.star", "add", "axial_rotations", "linear", "rope")
load("lib/rope.star", "plain_frequencies")
load("lib/settings.star", "count", "extended", "given", "no_effect", "positive", "require", "write")
load("lib/vision.star", "nested", "see", "vision_settings")
load("lib/weights.star", "held", "reshaped")

_PROCESSOR = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "do_normalize": True,
    "resample": 3,
}
_KEYS = {"layers": ("depth", "block_count"), "heads": ("num_heads", "attention.head_count")}
_MAX_PATCHES = 65536
_THETA = 10000


def qwen_settings(checkpoint, projector, text, defaults):
    cfg = vision_settings(checkpoint, projector, text, defaults | _PROCESSOR, _KEYS)
    merge = count(cfg, "spatial_merge_size", "spatial_merge_size", 2)
    require(cfg.processor, "merge_size", merge)
    require(cfg, "temporal_patch_size", 2)
    require(cfg.processor, "temporal_patch_size", 2)
    no_effect(cfg.processor, "size")  # beside min_pixels and max_pixels
    require(cfg, "out_hidden_size", text.hidden)
    require(cfg, "rope_parameters", {"rope_type": "axial", "rope_theta": _THETA})
    no_effect(cfg, "attention.layer_norm_epsilon")  # llama.cpp's converter writes the decoder's, not the encoder's
    return extended(cfg, merge=merge, epsilon=write(cfg, "attention.layer_norm_epsilon", 1e-6))


def patch_tensors(cfg):
    kernel = [cfg.patch, cfg.patch]
    frames = [] if cfg.gguf else [2]
    return {
        "v.patch_embd": held("visual.patch_embed.proj", [cfg.hidden, 3] + frames + kernel, exact=True),
        "v.patch_embd.weight.1": held("", [cfg.hidden, 3] + kernel, exact=True, gguf_suffix=""),
    }


def _frames(w, cfg):
    """The patch matrix of each of the two frames, which GGUF keeps apart. A still image is both."""
    if cfg.gguf:
        return [w("v.patch_embd"), w("v.patch_embd.weight.1")]
    area, frames = cfg.patch * cfg.patch, []
    planes = reshaped(w("v.patch_embd", export=False), [cfg.hidden * 6, area])
    for frame, name in enumerate(["v.patch_embd.weight", "v.patch_embd.weight.1"]):
        own = rows_of(planes, [(at, at + 1) for at in range(frame, cfg.hidden * 6, 2)], [cfg.hidden, 3 * area])
        frames.append(gguf_tensor(weight(name, own), shape=[cfg.hidden, 3, cfg.patch, cfg.patch], projector=True))
    return frames


def _steps(checkpoint, cfg, least_in_gguf):
    """Each side goes to a whole number of squares, and the area between its limits."""
    unit, processor = cfg.patch * cfg.merge, cfg.processor
    if cfg.gguf:
        least, most = [
            given(cfg, "image_%s_pixels" % end, rows * unit * unit)
            for end, rows in [("min", least_in_gguf), ("max", 4096)]
        ]
    else:
        least = given(processor, "min_pixels") or nested(processor, "size", "shortest_edge", 56 * 56)
        most = given(processor, "max_pixels") or nested(processor, "size", "longest_edge", 28 * 28 * 1280)
    least, most = positive("min_pixels", least), positive("max_pixels", most)
    limit = min(checkpoint.image_tokens or _MAX_PATCHES, _MAX_PATCHES // (cfg.merge * cfg.merge)) * unit * unit
    if limit < most:
        least, most = min(least, limit // 4), limit
    least, most = write(cfg, "image_min_pixels", least), write(cfg, "image_max_pixels", most)
    rows = max(most // (unit * unit), 1)
    sizes = {
        "unit": str(unit),
        "area": "round(width / unit) * round(height / unit) * unit * unit",
        "shrink": "sqrt(width * height / %d)" % most,
        "grow": "sqrt(%d / (width * height))" % least,
    }
    side = "area > {most} ? floor({0} / shrink / unit) : area < {least} ? ceil({0} * grow / unit) : round({0} / unit)"
    longest = min(rows, _MAX_PATCHES // unit)  # reached only by images that transformers refuses as too long
    sides = [
        "unit * min(max(%s, 1), %d)" % (side.format(name, least=least, most=most), longest)
        for name in ["width", "height"]
    ]
    most_rows = min(max(rows, 2 * (least // (unit * unit)) + 4), _MAX_PATCHES // (cfg.merge * cfg.merge))
    return most_rows, {"sizes": sizes.items(), "resizes": [sides], "placeholder": "<|image_pad|>"}


def embedded_patches(checkpoint, w, cfg, least_in_gguf, window=0):
    """Starts the encoder's entry. Gives what `see` does, and a row for each patch.

    `least_in_gguf` is the fewest rows of an image where an mmproj file states none.
    """
    rows, steps = _steps(checkpoint, cfg, least_in_gguf)
    image = see(cfg, rows, cfg.merge, _MAX_PATCHES, window=window, **steps)
    return image, add(*[linear(image.pixels, frame) for frame in _frames(w, cfg)])


def patch_rope(image, cfg):
    """Gives the function that turns queries or keys by the y and the x of their patches."""
    frequencies = plain_frequencies(_THETA, cfg.head_size // 2)
    axes = [1] * len(frequencies) + [2] * len(frequencies)
    turns = axial_rotations([image.y, image.y, image.x], frequencies * 2, axes)
    return lambda rows: rope(rows, turns, cfg.head_size, adjacent=False)


def rope_sections(cfg, parameters, default):
    """How many pairs of a head turn with time, with y and with x."""
    shares = given(cfg, "rope.dimension_sections") if cfg.gguf else parameters.get("mrope_section", default)
    if type(shares) != "list" or len(shares) < 3:
        fail("the RoPE sections %r are not implemented" % shares)
    shares = [positive("mrope_section", share, zero_too=True) for share in shares[:3]]
    write(cfg, "rope.dimension_sections", shares + [0])
    return shares


def interleaved_axes(cfg, parameters, default):
    """For each pair of a head, its axis. They take turns at time, y and x, until y and x have their shares."""
    if parameters.get("mrope_interleaved") == False:
        fail("RoPE sections that are not interleaved are not implemented")
    shares = rope_sections(cfg, parameters, default)
    return [pair % 3 if pair < 3 * shares[pair % 3] else 0 for pair in range(cfg.head_size // 2)]


def on_a_grid(angles, cfg):
    """Turns what rope_angles gives for three axes into a function of `positions`, which declares the other two."""

    def of_positions(positions):
        others = [input(axis + "_positions", "index", ["rows"], limit=cfg.context) for axis in ["y", "x"]]
        return angles([positions] + others)

    return of_positions
