"""RoPE settings, and the angles that follow from them."""

load("@numerics", "REQUIRES")
load("lib/ops.star", "axial_rotations", "rotations", "stepped_rotations")
load("lib/settings.star", "given", "no_effect", "number", "positive", "refuse_unread", "require", "source", "write")

_TURN = 6.283185307179586
_ORIGINAL = "original_max_position_embeddings"
_DIVISORS = "rope_freqs.weight"

# What GGUF divides a frequency by to stop it.
_STILL = 1e30

# The keys of config.json for what GGUF keeps under rope.scaling.
_SCALING = {
    "type": "rope_type",
    "factor": "factor",
    "original_context_length": _ORIGINAL,
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_truncate": "truncate",
}

_PARAMETERS = _SCALING.values() + [
    "type",
    "rope_theta",
    "partial_rotary_factor",
    "low_freq_factor",
    "high_freq_factor",
    "attention_factor",
    "mscale",
    "mscale_all_dim",
]

# Text has one position on every axis of M-RoPE. transformers ignores attn_factor, as llama.cpp does its key in GGUF.
_WITHOUT_EFFECT = ["mrope_section", "mrope_interleaved", "attn_factor", "finetuned", "extrapolation_factor=1"]
_GGUF_WITHOUT_EFFECT = ["rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor=1", "rope.scaling.attn_factor=1"]


def _number(parameters, key, default=None):
    return positive(key, default if parameters.get(key) == None else parameters[key], "float")


def plain_frequencies(base, size):
    """With the roundings of transformers."""
    return [f32(1 / f32(power(f32(base), f32(2 * pair / size)))) for pair in range(size // 2)]


def _band_divisor(frequency, parameters):
    """Llama 3 slows long waves by a factor, keeps short ones, and blends between."""
    factor, low, high = [_number(parameters, key) for key in ["factor", "low_freq_factor", "high_freq_factor"]]
    turns = _number(parameters, _ORIGINAL) * frequency / _TURN
    if turns <= low or turns >= high:
        return factor if turns <= low else 1.0
    blend = (turns - low) / (high - low)
    return f32(1 / ((1 - blend) / factor + blend))


def yarn_magnitude(factor, strength=1):
    return 1 + 0.1 * strength * log(max(factor, 1))


def _yarn(cfg, parameters, base, size, factor, own):
    """Gives the frequencies and the magnitude. Like Llama 3, but it blends by the pair's index."""
    original, defaults = _number(parameters, _ORIGINAL, cfg.context), {"beta_fast": 32, "beta_slow": 1}
    low, high = [
        size * log(original / (_number(parameters, key, turns) * _TURN)) / (2 * log(base))
        for key, turns in defaults.items()
    ]
    if parameters.get("truncate") != False:
        low, high = low // 1, -(-high // 1)
    low, high = max(low, 0), min(high, size - 1)
    slowed = [min(max((pair - low) / (high - low or 0.001), 0), 1) for pair in range(size // 2)]
    magnitude = yarn_magnitude(factor)
    if parameters.get("mscale") and parameters.get("mscale_all_dim"):
        turned, whole = [yarn_magnitude(factor, _number(parameters, key)) for key in ["mscale", "mscale_all_dim"]]
        magnitude = turned / whole
        if "mscale" not in own:
            gguf_obstacle("llama.cpp would ignore YaRN's mscale")
    for key, default in (defaults | {"truncate": True, "attention_factor": None}).items():
        if parameters.get(key) not in [None, default] and key not in own:
            gguf_obstacle("llama.cpp would ignore YaRN's " + key)
    write(cfg, "rope.scaling.original_context_length", int(original))
    frequencies = [plain * (1 - share + share / factor) for plain, share in zip(plain_frequencies(base, size), slowed)]
    return frequencies, _number(parameters, "attention_factor", magnitude)


def rope_parameters(cfg, **defaults):
    """The RoPE settings of config.json, in either of their spellings."""
    parameters = given(cfg, "rope_scaling") or given(cfg, "rope_parameters") or {}
    if type(parameters) != "dict" or [value for value in parameters.values() if type(value) == "dict"]:
        fail("the RoPE settings %r are not implemented" % parameters)
    outside = {key: given(cfg, key) for key in ["rope_theta", "partial_rotary_factor"] if given(cfg, key) != None}
    return defaults | outside | {key: value for key, value in parameters.items() if value != None}


def _gguf_parameters(cfg, suffix):
    parameters = {"rope_theta": given(cfg, "rope.freq_base" + suffix)}
    if not suffix:
        parameters |= {ours: given(cfg, "rope.scaling." + key) for key, ours in _SCALING.items()}
        parameters["factor"] = parameters["factor"] or given(cfg, "rope.scale_linear") or 1
        require(cfg, "rope.scaling.type", "none", "linear", "yarn")
        parameters["rope_type"] = {None: "linear", "none": "default"}.get(
            parameters["rope_type"], parameters["rope_type"]
        )
    return {key: value for key, value in parameters.items() if value != None}


def _by_steps(positions, size, base, factor, divisors):
    """With the roundings of llama.cpp, whose powf is certain to round to the nearest only away from a tie."""
    ratio = power(f32(base), f32(-2 / size))
    if f32(ratio * (1 - 3e-10)) != f32(ratio * (1 + 3e-10)):
        fail("cannot tell how llama.cpp rounds the RoPE ratio for a base of %r and heads of %d" % (base, size))
    return stepped_rotations(positions, constant("RoPE angle divisors", divisors), ratio, 1 / f32(factor))


def _turned_size(cfg, suffix, head_size, share, partial):
    size = given(cfg, "rope.dimension_count" + suffix, int(head_size * share))
    if positive("rope.dimension_count", size) % 2 or size > head_size or (size < head_size and not partial):
        fail(
            "a partial_rotary_factor or rope.dimension_count that turns %d of %d elements is not implemented"
            % (size, head_size)
        )
    return size


def rope_angles(checkpoint, cfg, parameters=None, head_size=None, sliding=False, partial=False, axes=None, own={}):
    """Gives the function from positions to their rotations.

    `parameters` are as in config.json. GGUF keeps those of `sliding` layers apart, and never scales them. Only a
    `partial` family may turn less than a whole head. With `axes`, one for each pair, it takes positions on three axes.
    `own` has the parameters that the family states in GGUF in its own way, with their values if the keys say nothing.
    """
    suffix, head_size = "_swa" if sliding else "", head_size or cfg.head_size
    parameters = own | _gguf_parameters(cfg, suffix) if cfg.gguf else parameters or rope_parameters(cfg)
    kind = parameters.get("rope_type") or parameters.get("type") or "default"
    if kind not in ["default", "linear", "llama3", "yarn", "proportional"]:
        fail("rope_type = %r is not implemented" % kind)
    stated = source("the RoPE settings", parameters)
    no_effect(stated, *(_PARAMETERS + _WITHOUT_EFFECT))
    refuse_unread(stated)
    no_effect(cfg, *_GGUF_WITHOUT_EFFECT)
    base, share = _number(parameters, "rope_theta", 10000), _number(parameters, "partial_rotary_factor", 1)
    size = _turned_size(cfg, suffix, head_size, 1 if kind == "proportional" else share, partial)
    factor = (
        _number(parameters, "factor", 1 if kind == "proportional" else None)
        if kind in ["linear", "yarn", "proportional"]
        else 1.0
    )

    divisors = None
    if kind == "llama3":
        divisors = [_band_divisor(frequency, parameters) for frequency in plain_frequencies(base, size)]
    elif kind == "proportional":
        divisors = [1.0 if pair < int(share * size) // 2 else _STILL for pair in range(size // 2)]
    elif _DIVISORS in checkpoint.tensors and not sliding:
        divisors = read(tensor(getattr(checkpoint, "prefix", "") + _DIVISORS, [size // 2]))

    write(cfg, "rope.dimension_count" + suffix, size)
    write(cfg, "rope.freq_base" + suffix, base)
    if sliding and (divisors or factor != 1):
        gguf_obstacle("it scales RoPE in its sliding layers")
    elif divisors and not hasattr(checkpoint, "prefix"):
        gguf_tensor(constant(_DIVISORS, divisors))
    if factor != 1:
        write(cfg, "rope.scaling.type", "yarn" if kind == "yarn" else "linear")
        write(cfg, "rope.scaling.factor", factor)

    divisors = divisors or [1.0] * (size // 2)
    if kind == "yarn":
        frequencies, magnitude = _yarn(cfg, parameters, base, size, factor, own)
    elif "rotations" not in REQUIRES and not axes:
        return lambda positions: _by_steps(positions, size, base, factor, divisors)
    else:
        frequencies, magnitude = [f32(plain / f32(factor)) for plain in plain_frequencies(base, size)], 1
    frequencies = [
        frequency / divisor if divisor < _STILL / 2 else 0 for frequency, divisor in zip(frequencies, divisors)
    ]
    if axes:
        return lambda positions: axial_rotations(positions, frequencies, axes, magnitude)
    return lambda positions: rotations(positions, constant("RoPE frequencies", frequencies), magnitude)


def _long_rope_divisors(cfg, parameters, table, pairs):
    name, key = "rope_factors_%s.weight" % table, table + "_factor"
    divisors = read(tensor(name, [pairs])) if cfg.gguf else parameters.get(key)
    if type(divisors) != "list" or len(divisors) != pairs:
        fail("%s must be a list of %d numbers" % (key, pairs))
    gguf_tensor(constant(name, [positive(key, divisor, "float") for divisor in divisors]))
    return divisors


def long_rope_angles(cfg, parameters, original):
    """LongRoPE has one table of divisors for contexts up to the `original` length, and one for longer ones.

    Gives the function from positions to rotations for each, under "short" and "long".
    """
    stated = source("the RoPE settings", parameters)
    no_effect(stated, "type", "rope_type", "short_factor", "long_factor", _ORIGINAL)
    require(cfg, "rope.scaling.type", "longrope")
    base = _number({"rope_theta": given(cfg, "rope.freq_base") or given(stated, "rope_theta")}, "rope_theta", 10000)
    size = _turned_size(cfg, "", cfg.head_size, number(stated, "partial_rotary_factor", None, 1), partial=True)
    stretch = number(stated, "factor", None, cfg.context / original)
    usual = 1 if cfg.gguf or stretch <= 1 else power(1 + log(stretch) / log(original), 0.5)
    magnitude = number(cfg, None, "rope.scaling.attn_factor", number(stated, "attention_factor", None, usual))
    refuse_unread(stated)
    write(cfg, "rope.dimension_count", size)
    write(cfg, "rope.freq_base", base)

    def angles_of(table):
        divisors = _long_rope_divisors(cfg, parameters, table, size // 2)
        frequencies = [plain / f32(divisor) for plain, divisor in zip(plain_frequencies(base, size), divisors)]
        return lambda positions: rotations(positions, constant("RoPE frequencies", frequencies), magnitude)

    return {table: angles_of(table) for table in ["short", "long"]}
