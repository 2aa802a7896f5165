"""Qwen2.5-VL: Qwen2 with positions on three axes, and an encoder whose layers mostly attend within windows."""

load("lib/decoder.star", "decoder")
load("lib/encoder.star", "affine", "encoder_weights", "in_layer")
load("lib/ops.star", "add", "full_attention", "gelu", "linear", "mul", "rms_norm", "silu", "text_attention")
load(
    "lib/qwen_images.star",
    "embedded_patches",
    "on_a_grid",
    "patch_rope",
    "patch_tensors",
    "qwen_settings",
    "rope_sections",
)
load("lib/rope.star", "rope_angles", "rope_parameters")
load("lib/settings.star", "count", "decoder_settings", "extended", "given", "no_effect", "positive", "require", "write")
load("lib/vision.star", "merged", "sees")
load("lib/weights.star", "common_tensors", "split", "weight_finder")
load("lib/windows.star", "windows_on_request")
load("qwen2.star", "layer")

ARCHITECTURES = ["qwen2_5_vl", "qwen2vl", "qwen2vl+qwen2.5vl_merger"]

_DEFAULTS = {"hidden": 3584, "ffn": 3420, "layers": 32, "heads": 16, "patch": 14, "activation": "silu"}

# In pixels. GGUF does not state it.
_WINDOW = 112
_PROJECTIONS = ["attn_q", "attn_k", "attn_v"]


def _full_layers(cfg):
    """Those that attend to the whole image. GGUF states only their period."""
    every = lambda period: list(range(period - 1, cfg.layers, period))
    if cfg.gguf:
        return every(count(cfg, None, "n_wa_pattern"))
    listed = given(cfg, "fullatt_block_indexes", [7, 15, 23, 31])
    if type(listed) != "list":
        fail("fullatt_block_indexes must be a list, not %r" % listed)
    full = [index for index in range(cfg.layers) if index in listed]
    if full != every(write(cfg, "n_wa_pattern", (full + [cfg.layers])[0] + 1)):
        gguf_obstacle("its fullatt_block_indexes are not evenly spaced")
    return full


def _vision_settings(checkpoint, text):
    cfg = qwen_settings(checkpoint, "qwen2.5vl_merger", text, _DEFAULTS)
    require(cfg, "spatial_patch_size", cfg.patch)
    no_effect(cfg, "tokens_per_second")  # for video
    write(cfg, "image_size", given(cfg, "image_size", 560))  # has no effect, but llama.cpp wants one
    pixels = count(cfg, "window_size", None, _WINDOW)
    if pixels != _WINDOW:
        gguf_obstacle("its window_size is not %d" % _WINDOW)
    window = positive("window_size, in squares of patches,", pixels // cfg.merge // cfg.patch)
    return extended(cfg, window=window, full_layers=_full_layers(cfg))


def _tensors(cfg, text):
    wide, square, vector = cfg.hidden * cfg.merge * cfg.merge, [cfg.hidden, cfg.hidden], [cfg.hidden]
    return (
        patch_tensors(cfg)
        | {name: ("", square) for name in _PROJECTIONS}
        | {
            "ln1": ("norm1", vector),
            "ln2": ("norm2", vector),
            "attn_qkv": ("attn.qkv", [3 * cfg.hidden, cfg.hidden]),
            "attn_out": ("attn.proj", square),
            "ffn_gate": ("mlp.gate_proj", [cfg.ffn, cfg.hidden]),
            "ffn_up": ("mlp.up_proj", [cfg.ffn, cfg.hidden]),
            "ffn_down": ("mlp.down_proj", [cfg.hidden, cfg.ffn]),
            "v.post_ln": ("visual.merger.ln_q", vector),
            "mm.0": ("visual.merger.mlp.0", [wide, wide]),
            "mm.2": ("visual.merger.mlp.2", [text.hidden, wide]),
        }
    )


def _projected(h, w, cfg):
    """The queries, keys and values. Safetensors has one matrix for them, and GGUF three."""
    if cfg.gguf:
        return [affine(h, w, name) for name in _PROJECTIONS]
    thirds = {name: cfg.hidden for name in _PROJECTIONS}
    matrices, biases = [split(w(name, export=False), thirds) for name in ["attn_qkv", "attn_qkv.bias"]]
    return [linear(h, *[gguf_tensor(each, projector=True) for each in pair]) for pair in zip(matrices, biases)]


def _encoder(checkpoint, cfg, text):
    w = encoder_weights(checkpoint, _tensors(cfg, text), "visual.blocks", cfg.layers)
    image, x = embedded_patches(checkpoint, w, cfg, least_in_gguf=4, window=cfg.window)
    turned, scale = patch_rope(image, cfg), power(cfg.head_size, -0.5)
    reach = cfg.window * cfg.merge * cfg.window * cfg.merge
    for index in range(cfg.layers):
        own = in_layer(w, index)
        q, k, v = _projected(rms_norm(x, own("ln1"), cfg.epsilon), own, cfg)
        if index in cfg.full_layers:
            mixed = full_attention(turned(q), turned(k), v, cfg.head_size, scale)
        else:
            mixed = text_attention(turned(q), turned(k), v, image.in_window, cfg.head_size, scale, reach, reach)
        x = named("attended", add(x, affine(mixed, own, "attn_out")))
        h = rms_norm(x, own("ln2"), cfg.epsilon)
        gated = mul(silu(affine(h, own, "ffn_gate")), affine(h, own, "ffn_up"))
        x = named("output", add(x, affine(gated, own, "ffn_down")))
    section("merger")
    x = merged(rms_norm(x, w("v.post_ln"), cfg.epsilon), image, cfg)
    output("embeddings", affine(gelu(affine(x, w, "mm.0")), w, "mm.2"))


def _axes(cfg, parameters):
    """For each pair of a head, its axis: first all those of time, then of y, then of x."""
    shares = rope_sections(cfg, parameters, [16, 24, 24])
    if shares[0] + shares[1] + shares[2] != cfg.head_size // 2:
        fail("the RoPE sections %r are not the %d pairs of a head" % (shares, cfg.head_size // 2))
    return [axis for axis in range(3) for _ in range(shares[axis])]


def build(checkpoint):
    cfg = decoder_settings(
        checkpoint, "qwen2vl", {"context": 32768, "epsilon": 1e-5, "kv_heads": 8}, gguf_qk="unchanged"
    )
    if cfg.heads * cfg.head_size != cfg.hidden:
        gguf_obstacle("its heads are not as wide as its hidden size")
    cfg = extended(cfg, windows=windows_on_request(cfg, first_layer=given(cfg, "max_window_layers", 80)))
    parameters = {} if cfg.gguf else rope_parameters(cfg, rope_theta=1e6)
    parameters = {key: "default" if value == "mrope" else value for key, value in parameters.items()}
    axes = _axes(cfg, parameters)
    images = _vision_settings(checkpoint, cfg) if sees(checkpoint) else None
    angles = rope_angles(checkpoint, cfg, parameters, axes=images and axes)
    w = weight_finder(checkpoint, cfg, common_tensors(cfg), sees=images != None)
    decoder(cfg, w, on_a_grid(angles, cfg) if images else angles, layer)
    if images:
        _encoder(checkpoint, images, cfg)
