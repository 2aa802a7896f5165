"""The recipes of --quant: which format each matrix takes, by its GGUF name."""

block_length = format_block_length


def _recipe(file_type, base, head="q6_k", everywhere={}, sensitive_layers={}):
    return struct(file_type=file_type, base=base, head=head, everywhere=everywhere, sensitive_layers=sensitive_layers)


_RECIPES = {
    "f32": _recipe(0, "f32", head="f32"),
    "f16": _recipe(1, "f16", head="f16"),
    "bf16": _recipe(32, "bf16", head="bf16"),
    "q8_0": _recipe(7, "q8_0", head="q8_0"),
    "q6_k": _recipe(18, "q6_k"),
    "q5_k_m": _recipe(17, "q5_k", sensitive_layers={"attn_v": "q6_k", "ffn_down": "q6_k"}),
    "q5_k_s": _recipe(16, "q5_k"),
    "q5_1": _recipe(9, "q5_1"),
    "q5_0": _recipe(8, "q5_0"),
    "q4_k_m": _recipe(15, "q4_k", sensitive_layers={"attn_v": "q6_k", "ffn_down": "q6_k"}),
    "q4_k_s": _recipe(14, "q4_k"),
    "q4_1": _recipe(3, "q4_1"),
    "q4_0": _recipe(2, "q4_0"),
    "iq4_nl": _recipe(25, "iq4_nl"),
    "iq4_xs": _recipe(30, "iq4_xs"),
    "q3_k_m": _recipe(12, "q3_k", everywhere={"attn_v": "q4_k", "attn_output": "q4_k", "ffn_down": "q4_k"}),
    "q3_k_s": _recipe(11, "q3_k"),
    "q2_k": _recipe(10, "q2_k", everywhere={"attn_v": "q3_k", "attn_output": "q3_k", "ffn_down": "q3_k"}),
}

# For rows that are not whole blocks of 256: a format with small blocks that is at least as accurate.
_SMALL_BLOCKS = {"q2_k": "iq4_nl", "q3_k": "iq4_nl", "iq4_xs": "iq4_nl", "q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}


def recipe(name):
    if name not in _RECIPES:
        fail("there is no quantization %r; there are: %s" % (name, ", ".join(_RECIPES.keys())))
    return _RECIPES[name]


def _is_sensitive(layer, layers):
    """The first and the last eighth, and every third layer between."""
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def stored_format(recipe, name, depth, layer, layers):
    format = recipe.head if name == "output" else recipe.everywhere.get(name, recipe.base)
    if layer != None and _is_sensitive(layer, layers):
        format = recipe.sensitive_layers.get(name, format)
    if depth % 256:
        format = _SMALL_BLOCKS.get(format, format)
    return "f16" if depth % block_length(format) else format


def loses_for_nothing(source, format, depth):
    """For rows that are not whole blocks of 256, no recipe has a format as small as MXFP4."""
    return source == "mxfp4" and depth % 256 != 0 and block_length(format) > 1
