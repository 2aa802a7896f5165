"""The image encoder of Qwen3-VL and Qwen3.5. With DeepStack, some of its middle layers give rows too."""

load("lib/encoder.star", "affine", "encoder_layer", "encoder_weights", "in_layer", "normed")
load("lib/ops.star", "add", "add_bias", "gelu", "gelu_tanh", "linear", "stretched_embedding")
load("lib/qwen_images.star", "embedded_patches", "patch_rope", "patch_tensors", "qwen_settings")
load("lib/settings.star", "count", "extended", "given", "write")
load("lib/vision.star", "merged")
load("lib/weights.star", "held", "split")

# It is part of qwen3_vl.star and qwen3_5.star.
ARCHITECTURES = []

_DEFAULTS = {"hidden": 1152, "ffn": 4304, "layers": 27, "heads": 16, "patch": 16}


def _tensors(cfg, text):
    wide = cfg.hidden * cfg.merge * cfg.merge
    tensors = patch_tensors(cfg) | {
        "v.position_embd": held("visual.pos_embed", [cfg.side * cfg.side, cfg.hidden], exact=True),
        "ln1": ("norm1", [cfg.hidden]),
        "ln2": ("norm2", [cfg.hidden]),
        "attn_qkv": ("attn.qkv", [3 * cfg.hidden, cfg.hidden]),
        "attn_out": ("attn.proj", [cfg.hidden, cfg.hidden]),
        "ffn_up": ("mlp.linear_fc1", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.linear_fc2", [cfg.hidden, cfg.ffn]),
    }
    mergers = [("visual.merger", ["v.post_ln", "mm.0", "mm.2"], cfg.hidden)]
    mergers += [("visual.deepstack_merger_list.%d" % at, _tap_names(index), wide) for at, index in enumerate(cfg.taps)]
    for stem, (norm, first, second), norm_size in mergers:
        tensors[norm] = (stem + ".norm", [norm_size])
        tensors[first] = (stem + ".linear_fc1", [wide, wide])
        tensors[second] = (stem + ".linear_fc2", [text.hidden, wide])
    return tensors


def _tap_names(index):
    return ["v.deepstack.%d.%s" % (index, part) for part in ["norm", "fc1", "fc2"]]


def settings(checkpoint, text, has_deepstack):
    """Its `taps` are the layers that give rows for DeepStack."""
    cfg = qwen_settings(checkpoint, "qwen3vl_merger", text, _DEFAULTS)
    if cfg.gguf:
        side = count(cfg, None, "image_size") // cfg.patch
        taps = [index for index, is_tapped in enumerate(given(cfg, "is_deepstack_layers", [])) if is_tapped]
    else:
        side = int(power(count(cfg, "num_position_embeddings", None, 2304), 0.5))
        taps = list(given(cfg, "deepstack_visual_indexes", [8, 16, 24] if has_deepstack else []))
    if taps and not has_deepstack:
        fail("deepstack_visual_indexes = %r, but this model has no DeepStack" % taps)
    if taps != [index for index in range(cfg.layers) if index in taps] or len(taps) > text.layers:
        fail("deepstack_visual_indexes = %r are not layers of the encoder in order, or are too many" % taps)
    write(cfg, "image_size", side * cfg.patch)
    write(cfg, "is_deepstack_layers", [index in taps for index in range(cfg.layers)])
    return extended(cfg, side=side, taps=taps)


def encoder(checkpoint, cfg, text):
    w = encoder_weights(checkpoint, _tensors(cfg, text), "visual.blocks", cfg.layers)
    image, x = embedded_patches(checkpoint, w, cfg, least_in_gguf=64)
    x = add_bias(x, w("v.patch_embd.bias"))
    x = named("placed", add(x, stretched_embedding(image.y, image.x, w("v.position_embd"), cfg.side)))
    turned = patch_rope(image, cfg)
    tapped, thirds = [], {name: cfg.hidden for name in ["attn_q", "attn_k", "attn_v"]}
    for index in range(cfg.layers):
        own = in_layer(w, index)

        def project(h):
            q, k, v = [
                linear(h, *pair) for pair in zip(split(own("attn_qkv"), thirds), split(own("attn_qkv.bias"), thirds))
            ]
            return [turned(q), turned(k), v]

        x = encoder_layer(x, own, cfg, project, gelu_tanh)
        if index in cfg.taps:
            norm, first, second = _tap_names(index)
            tapped.append(affine(gelu(affine(normed(merged(x, image, cfg), w, norm, cfg), w, first)), w, second))
    section("merger")
    x = merged(normed(x, w, "v.post_ln", cfg), image, cfg)
    output("embeddings", affine(gelu(affine(x, w, "mm.0")), w, "mm.2"))
    for at, rows in enumerate(tapped):
        output("deepstack_%d" % at, rows)
