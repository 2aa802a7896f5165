"""What encoders share: their weights, and the usual layer."""

load("lib/ops.star", "add", "full_attention", "layer_norm", "linear")
load("lib/quant.star", "block_length", "recipe", "stored_format")
load("lib/weights.star", "entry_of", "product", "reshaped")


_EARLY_NAMES = {
    one + end: other + end for one, other in [("ffn_up", "ffn_down"), ("ffn_down", "ffn_up")] for end in ["", ".bias"]
}


def _has_early_names(checkpoint, tensors):
    """The first mmproj files call the two feed-forward matrices by each other's names."""
    up = checkpoint.tensors.get("v.blk.0.ffn_up.bias")
    if up == None or "ffn_up" not in tensors:
        return False
    outputs, inputs = entry_of(tensors, "ffn_up").shape
    return up["shape"] == [inputs] and inputs != outputs


def encoder_weights(checkpoint, tensors, layers, count, prefix="v.blk", for_images=True):
    """Gives w(name, layer = None) by GGUF name, as weight_finder does. A matrix comes with two dimensions.

    Safetensors hold the `count` layers under `layers`. Weights `for_images` go in the mmproj file, and since they are
    few and suffer from coarse formats, a recipe gives them at least 8 bits.
    """
    gguf = checkpoint.container == "gguf"
    renamed = _EARLY_NAMES if _has_early_names(checkpoint, tensors) else {}

    def w(name, layer=None, optional=False, export=True):
        entry, is_whole_name = entry_of(tensors, name), name.endswith(".bias")
        own = (
            ("" if layer == None else "%s.%d." % (prefix, layer)) + name + ("" if is_whole_name else entry.gguf_suffix)
        )
        place = "" if layer == None else "%s.%d." % (layers, layer)
        names = [
            root + place + stem + end for root in ["model.", ""] for stem in entry.names for end in [".weight", ""]
        ]
        stored = own.replace(name, renamed.get(name, name))
        names = [stored] if gguf else [each for each in names if not (is_whole_name and each.endswith(".weight"))]
        found = [each for each in names if each in checkpoint.tensors]
        if not found:
            return None if optional else fail("the tensor %r is missing" % names[0])
        shape = entry.shape[:1] + ([product(entry.shape[1:])] if entry.shape[1:] else [])
        view, store = reshaped(tensor(found[0], entry.gguf_shape if gguf else entry.shape), shape), None
        if entry.exact:
            store = "f32"
        elif checkpoint.quant != None:
            chosen = recipe(checkpoint.quant)
            chosen = recipe("q8_0") if for_images and block_length(chosen.base) > 1 else chosen
            store = stored_format(chosen, name, shape[-1], layer, count)
        view = weight(own, view, store=store, plus=0 if gguf else entry.plus)
        if export and for_images:
            columns = entry.gguf_columns() if entry.gguf_columns and not gguf else None
            gguf_tensor(view, gguf_columns=columns, shape=entry.gguf_shape, projector=True)
        return view

    return w


def in_layer(w, index, title="layer"):
    """Starts a section, and gives the weights of one layer."""
    section("%s %d" % (title, index))
    return lambda name, **how: w(name, index, **how)


def affine(x, w, name):
    return linear(x, w(name), w(name + ".bias"))


def normed(x, w, name, cfg):
    return layer_norm(x, w(name), w(name + ".bias"), cfg.epsilon)


def feed_forward(x, w, cfg, activation):
    return named("output", add(x, affine(activation(affine(normed(x, w, "ln2", cfg), w, "ffn_up")), w, "ffn_down")))


def encoder_layer(x, w, cfg, project, activation):
    """`project` gives the queries, keys and values of the normed rows."""
    q, k, v = project(normed(x, w, "ln1", cfg))
    mixed = full_attention(q, k, v, cfg.head_size, power(cfg.head_size, -0.5))
    return feed_forward(named("attended", add(x, affine(mixed, w, "attn_out"))), w, cfg, activation)
