"""SigLIP, the image encoder of several families: a square of patches with learned positions."""

load("lib/encoder.star", "affine", "encoder_layer", "in_layer", "normed")
load("lib/ops.star", "add", "gelu_tanh", "stretched_embedding")
load("lib/settings.star", "count", "extended", "number")
load("lib/weights.star", "held")


def siglip_settings(cfg):
    """Adds the pixels of a `tile`, the patches along its `side`, and `epsilon`."""
    tile = count(cfg, "image_size", "image_size", 224)
    epsilon = number(cfg, "layer_norm_eps", "attention.layer_norm_epsilon", 1e-6)
    return extended(cfg, tile=tile, side=tile // cfg.patch, epsilon=epsilon)


def siglip_tensors(cfg, root):
    """Safetensors has the layers under `root`.encoder.layers."""
    square, vector = [cfg.hidden, cfg.hidden], [cfg.hidden]
    return {"attn_" + part: ("self_attn.%s_proj" % part, square) for part in ["q", "k", "v", "out"]} | {
        "v.patch_embd": held(root + ".embeddings.patch_embedding", [cfg.hidden, 3, cfg.patch, cfg.patch], exact=True),
        "v.position_embd": held(root + ".embeddings.position_embedding", [cfg.side * cfg.side, cfg.hidden], exact=True),
        "ln1": ("layer_norm1", vector),
        "ln2": ("layer_norm2", vector),
        "ffn_up": ("mlp.fc1", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.fc2", [cfg.hidden, cfg.ffn]),
        "v.post_ln": (root + ".post_layernorm", vector),
    }


def siglip(image, w, cfg):
    """Gives a normed row for each patch, and starts the section of what follows."""
    places = stretched_embedding(image.y, image.x, w("v.position_embd"), cfg.side)
    x = named("placed", add(affine(image.pixels, w, "v.patch_embd"), places))
    for index in range(cfg.layers):
        own = in_layer(w, index)
        x = encoder_layer(x, own, cfg, lambda h: [affine(h, own, "attn_" + part) for part in "qkv".elems()], gelu_tanh)
    section("connector")
    return normed(x, w, "v.post_ln", cfg)
