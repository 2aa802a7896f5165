"""Finds a decoder's weights in either container. Circuits use the GGUF names."""

load("lib/quant.star", "loses_for_nothing", "recipe", "stored_format")
load("lib/settings.star", "given", "positive")


def held(
    names,
    shape,
    once=False,
    exact=False,
    plus=0,
    transpose=False,
    negated_exp=False,
    adaptable=True,
    fresh=None,
    fresh_shape=None,
    gguf_suffix=".weight",
    gguf_shape=None,
    gguf_rows=None,
    gguf_columns=None,
    at_top=False,
    skipped=0,
    view=None,
    gguf_whole=None,
):
    """How a weight is held, where a pair of its name in safetensors and its shape is not enough.

    names: one, or alternatives. One with %d stands for a tensor at each index of the first dimension.
    once: it belongs to the model, not to a layer.
    at_top: safetensors has it beside the head, outside the root of the layers.
    skipped: safetensors has this many more rows before the first.
    view: a function that takes it out of the tensor of safetensors, whose shape is then `fresh_shape`.
    gguf_whole: the name under which some GGUF files hold that tensor instead.
    exact: it is FP32 whatever the recipe, as vectors are.
    plus, transpose, negated_exp: what safetensors' values still need, and GGUF's have had.
    adaptable: an adapter may add to it, if it is a layer's matrix.
    fresh: the mean and deviation that it starts from, if not 0 for a bias, 1 for a norm and noise for a matrix.
    fresh_shape: its shape in safetensors, if that has more dimensions.
    gguf_rows, gguf_columns: functions that give the order in which GGUF holds those of safetensors.
    """
    return struct(
        names=names if type(names) == "list" else [names],
        shape=shape,
        once=once,
        at_top=at_top,
        skipped=skipped,
        view=view,
        gguf_whole=gguf_whole,
        exact=exact or len(shape) == 1,
        plus=plus,
        transpose=transpose,
        negated_exp=negated_exp,
        adaptable=adaptable and len(shape) == 2 and not once and not exact and not view,
        fresh=fresh,
        fresh_shape=fresh_shape or (reversed(shape) if transpose else shape),
        gguf_suffix=gguf_suffix,
        gguf_shape=gguf_shape or shape,
        gguf_rows=gguf_rows,
        gguf_columns=gguf_columns,
    )


def _permutation(size, head_size):
    """In each head, the two halves that RoPE pairs are interleaved: 0, half, 1, half + 1 and so on."""
    half = head_size // 2
    return lambda: [at - at % head_size + at % head_size // 2 + at % 2 * half for at in range(size)]


def common_tensors(cfg, norms_plus=0):
    """For each GGUF name, the name in safetensors and the shape."""
    queries, keys = cfg.heads * cfg.head_size, cfg.kv_heads * cfg.head_size
    tensors = {
        "token_embd": held("embed_tokens", [cfg.vocabulary, cfg.hidden], once=True),
        "output_norm": held("norm", [cfg.hidden], once=True, plus=norms_plus),
        "output": held("lm_head", [cfg.vocabulary, cfg.hidden], once=True),
        "attn_norm": held("input_layernorm", [cfg.hidden], plus=norms_plus),
        "attn_q": ("self_attn.q_proj", [queries, cfg.hidden]),
        "attn_k": ("self_attn.k_proj", [keys, cfg.hidden]),
        "attn_v": ("self_attn.v_proj", [keys, cfg.hidden]),
        "attn_q_norm": held("self_attn.q_norm", [cfg.head_size], plus=norms_plus),
        "attn_k_norm": held("self_attn.k_norm", [cfg.head_size], plus=norms_plus),
        "attn_output": ("self_attn.o_proj", [cfg.hidden, queries]),
        "ffn_norm": ("post_attention_layernorm", [cfg.hidden]),
        "ffn_gate": ("mlp.gate_proj", [cfg.ffn, cfg.hidden]),
        "ffn_up": ("mlp.up_proj", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.down_proj", [cfg.hidden, cfg.ffn]),
    }
    if cfg.gguf_qk == "permuted":
        for name in ["attn_q", "attn_k"]:
            stem, shape = tensors[name]
            tensors[name] = held(stem, shape, gguf_rows=_permutation(shape[0], cfg.head_size))
            norm = tensors[name + "_norm"]
            order = _permutation(cfg.head_size, cfg.head_size)
            tensors[name + "_norm"] = held(norm.names, norm.shape, plus=norms_plus, gguf_columns=order)
    return tensors


def product(sizes):
    return sizes[0] * product(sizes[1:]) if sizes else 1


def _sum(sizes):
    total = 0
    for size in sizes:
        total += size
    return total


def reshaped(view, shape):
    return view if view.shape == shape else rows_of(view, [(0, product(view.shape[:-1]))], shape)


def _scaled(view, scale):
    """No weight to the operations, so that only the products, which apply the scale, can take it."""
    return struct(unscaled=view, scale=scale, name=view.name, shape=view.shape, dtype=view.dtype)


def _second_scale(tensors, stored, view):
    """NVFP4 files give a matrix, or each expert, one more scale in a tensor of its own."""
    stem = stored.removesuffix(".weight")
    if stem + ".scale" not in tensors:
        return None
    scale = tensor(stem + ".scale", view.shape[:-2] or [1])
    return gguf_tensor(weight(view.name.removesuffix(".weight") + ".scale", scale, store="f32"))


def part(name, whole, runs):
    """Runs of a matrix's rows, or of a vector's elements, as a weight called `name` beside the whole."""
    if hasattr(whole, "unscaled"):
        return _scaled(part(name, whole.unscaled, runs), whole.scale)
    size = _sum([end - start for start, end in runs])
    rows = reshaped(whole, [whole.shape[0], product(whole.shape[1:])])
    return weight(
        ".".join(whole.name.split(".")[:-2] + [name, whole.name.split(".")[-1]]),
        rows_of(rows, runs, [size] + whole.shape[1:]),
    )


def split(whole, sizes, start=0):
    """Consecutive parts. `sizes` gives the size of each by its name."""
    parts = []
    for name, size in sizes.items():
        parts.append(part(name, whole, [(start, start + size)]))
        start += size
    return parts


_FUSED_EXPERTS = [
    "mlp.experts.gate_up_proj",
    "experts.gate_up_proj",
    "feed_forward.experts.gate_up_proj",
    "block_sparse_moe.experts.gate_up_proj",
    "block_sparse_moe.input_linear",
]

# A tensor that may hold several weights, row after row: its GGUF name, its name in safetensors, and those weights.
_MERGED = [
    ("attn_qkv", None, ["attn_q", "attn_k", "attn_v"]),
    ("attn_qkv_gate", None, ["attn_qkv", "attn_gate"]),
    ("ssm_beta_alpha", None, ["ssm_beta", "ssm_alpha"]),
    ("ffn_gate_up_exps", _FUSED_EXPERTS, ["ffn_gate_exps", "ffn_up_exps"]),
]

_ROOTS = [
    "model.",
    "model.language_model.",
    "model.text_model.",
    "language_model.model.",
    "backbone.",
    "transformer.",
    "bert.",
    "roberta.",
    "nomic_bert.",
    "",
]

# Where transformers keeps the text layers of a model that also sees. Adapters go by those names.
_LOADED_AS = {
    "model.language_model.": "model.language_model.",
    "language_model.model.": "model.language_model.",
    "model.text_model.": "model.text_model.",
}

# Parts of a checkpoint for other inputs than text, or for drafting. A circuit may use the latter.
_FOR_IMAGES = [
    "vision_tower",
    "vision_model",
    "visual",
    "connector",
    "multi_modal_projector",
    "embed_vision",
    "vision_embedder",
    "v",
    "mm",
]
_OTHER_MODELS = ["audio_tower", "embed_audio", "a", "mtp"]

# GGUF keeps these from NVIDIA's checkpoints. They are for activations in 4 bits and a cache in FP8, and we have neither.
_CALIBRATIONS = ["input_scale", "k_scale", "v_scale"]


def entry_of(table, name):
    if name in table:
        return held(*table[name]) if type(table[name]) == "tuple" else table[name]
    owner = (
        entry_of(table, name.removesuffix(".bias")) if name.endswith(".bias") else fail("no weight is called " + name)
    )
    return held(
        [stem + ".bias" for stem in owner.names],
        owner.shape[:1],
        once=owner.once,
        at_top=owner.at_top,
        gguf_columns=owner.gguf_rows,
    )


def _add_fresh(cfg, stored, name, entry):
    if "text_config" in cfg.raw:
        fail("to train from scratch, give the config of the text model alone")
    if len(entry.shape) == 3:
        fail("a model with experts cannot be trained from scratch: there is no loss that balances their load")
    noise = positive("initializer_range", given(cfg, "initializer_range", 0.02), "float")
    usual = (0, 0) if name.endswith(".bias") else (1 - entry.plus, 0) if len(entry.shape) == 1 else (0, noise)
    fresh(stored, entry.fresh_shape, *(entry.fresh or usual))


def weight_finder(checkpoint, cfg, tensors, layers="layers", sees=False, root="model."):
    """Gives w(name, layer = None). `tensors` is as from common_tensors, or a function from the layer to that.

    A name followed by .bias is that weight's bias. `optional` gives None for a missing weight, and `unused` lets a
    checkpoint hold one to no effect. Unless the model `sees`, an image encoder has no effect either. `root`
    is where transformers keeps the layers of a model that reads text alone.
    """
    # A draft head's weights are neither adapted nor converted.
    prefix, is_side = getattr(checkpoint, "prefix", ""), hasattr(checkpoint, "prefix")
    table_of, orders = tensors if type(tensors) == "function" else lambda _: tensors, {}
    orders_queries = "attn_q" in table_of(0) and entry_of(table_of(0), "attn_q").gguf_rows != None
    if not cfg.gguf and cfg.gguf_qk == None and not orders_queries:
        gguf_obstacle("its circuit does not state its GGUF layout, with gguf_qk of decoder_settings (docs/circuits.md)")
    stems = entry_of(table_of(0), "token_embd").names
    found = [each for each in _ROOTS for stem in stems if each + stem + ".weight" in checkpoint.tensors]
    root, module_root = (found + [root])[0], _LOADED_AS.get((found + [root])[0], root)

    def gguf_name(name, entry, layer):
        return ("" if entry.once else "blk.%d." % layer) + name + ("" if "." in name else entry.gguf_suffix)

    def candidates(name, entry, layer):
        if cfg.gguf:
            return [gguf_name(each, entry, layer) for each in [name, entry.gguf_whole] if each]
        places = (
            ["", "language_model."]
            if name == "output" or entry.at_top
            else [root if entry.once else "%s%s.%d." % (root, layers, layer)]
        )
        suffixes = [""] if name.endswith(".bias") else [".weight", ""]
        return [place + stem + suffix for place in places for stem in entry.names for suffix in suffixes]

    def present(name, entry, layer):
        return (
            [each for each in candidates(name, entry, layer) if each.replace("%d", "0") in checkpoint.tensors] + [None]
        )[0]

    def load_tensor(stored, entry):
        stored = prefix + stored
        if entry.view and (not cfg.gguf or entry.gguf_whole in stored.split(".")):
            return entry.view(tensor(stored, entry.fresh_shape))
        if cfg.gguf:
            return reshaped(tensor(stored, entry.gguf_shape), entry.shape)
        if "%d" in stored:
            return tensor(
                [stored % index for index in range(min(entry.shape[0], len(checkpoint.tensors)))], entry.shape
            )
        if entry.skipped:
            rows = entry.skipped + entry.shape[0]
            return rows_of(tensor(stored, [rows] + entry.shape[1:]), [(entry.skipped, rows)], entry.shape)
        return transposed(tensor(stored, reversed(entry.shape))) if entry.transpose else tensor(stored, entry.shape)

    def from_merged(table, name, layer):
        stem, dot, suffix = name.partition(".")
        for merged, stems, names in _MERGED:
            merged += dot + suffix
            stored = stem in names and (cfg.gguf or stems) and present(merged, held(stems, []), layer)
            if stored:
                shapes = [entry_of(table, each + dot + suffix).shape for each in names]
                shapes = [shape + [1] if suffix else shape for shape in shapes]
                total, first = [_sum([shape[-2] for shape in some]) for some in [shapes, shapes[: names.index(stem)]]]
                shape = shapes[names.index(stem)]
                whole = tensor(prefix + stored, shape[:-2] + [total, shape[-1]])
                starts = [index * total + first for index in range(product(shape[:-2]))]
                runs = [(start, start + shape[-2]) for start in starts]
                return stored, rows_of(whole, runs, entry_of(table, name).shape)
        return None, None

    def order(name, make):
        if make and name not in orders:
            orders[name] = make()
        return orders.get(name)

    tied = cfg.tied and "output" in table_of(0) and not present("output", entry_of(table_of(0), "output"), None)

    def w(name, layer=None, optional=False, unused=False):
        role, table = name.removesuffix("_exps").removesuffix("_shexp"), table_of(layer or 0)
        if tied and name in ["token_embd", "output"]:
            name, role = "token_embd", "output"
        entry = entry_of(table, name)
        stored = present(name, entry, layer)
        if unused:
            return ignore(prefix + (stored or ""))
        if checkpoint.blank:
            stored = candidates(name, entry, layer)[0 if entry.gguf_suffix else 1]
            _add_fresh(cfg, stored, name, entry)
        stored, view = (stored, load_tensor(stored, entry)) if stored else from_merged(table, name, layer)
        if not view and optional:
            return None
        view = view or fail("the tensor %r is missing" % candidates(name, entry, layer)[0].replace("%d", "0"))
        store = "f32" if entry.exact else None
        if checkpoint.quant != None and not store:
            store = stored_format(
                recipe(checkpoint.quant), role, entry.shape[-1], None if entry.once else layer, cfg.layers
            )
            store = None if loses_for_nothing(view.dtype, store, entry.shape[-1]) else store
        changes = {} if cfg.gguf else {"plus": entry.plus, "negated_exp": entry.negated_exp}
        view = weight(prefix + gguf_name(name, entry, layer), view, store=store, **changes)
        if is_side:
            return view
        rows, columns = order(name + " rows", entry.gguf_rows), order(name + " columns", entry.gguf_columns)
        gguf_tensor(
            reshaped(view, entry.gguf_shape), **({} if cfg.gguf else {"gguf_rows": rows, "gguf_columns": columns})
        )
        may_be_scaled = cfg.gguf and len(entry.shape) > 1 and name + ".scale" not in table
        scale = may_be_scaled and _second_scale(checkpoint.tensors, stored, view)
        if scale:
            return _scaled(view, scale)
        if entry.adaptable:
            names = ["%s%s.%d.%s" % (each, layers, layer, entry.names[0]) for each in [module_root] + _ROOTS]
            adaptable(view, names, **({"rows": rows, "columns": columns} if cfg.gguf else {}))
        return view

    others = _OTHER_MODELS + ([] if sees else _FOR_IMAGES)
    for name in checkpoint.tensors:
        # Older checkpoints saved frequencies that the settings already give.
        if name.endswith(".rotary_emb.inv_freq") or name.removeprefix("model.").split(".")[0] in others:
            ignore(prefix + name)
        if cfg.gguf and name.split(".")[-1] in _CALIBRATIONS:
            ignore(prefix + name)
    return w
