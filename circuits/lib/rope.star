"""RoPE settings, and the angles that follow from them."""

load("@numerics", "REQUIRES")
load("lib/ops.star", "rotations", "stepped_rotations")
load("lib/settings.star", "count", "number", "require")

_TURN = 6.283185307179586

def _band_divisor(frequency, scaling):
    """Llama 3 slows long waves by a factor, keeps short ones, and blends between."""
    factor, low, high = [number(scaling, key) for key in ["factor", "low_freq_factor", "high_freq_factor"]]
    turns = count(scaling, "original_max_position_embeddings") * frequency / _TURN
    if turns <= low or turns >= high:
        return factor if turns <= low else 1.0
    blend = (turns - low) / (high - low)
    return f32(1 / ((1 - blend) / factor + blend))

def _plain(base, head_size):
    return [f32(1 / f32(power(f32(base), f32(2 * pair / head_size)))) for pair in range(head_size // 2)]

def _from_config(cfg):
    scaling = cfg.raw.get("rope_scaling") or cfg.raw.get("rope_parameters") or {}
    if type(scaling) != "dict" or [value for value in scaling.values() if type(value) == "dict"]:
        fail("the RoPE settings %r are not implemented" % scaling)
    for settings in [cfg.raw, scaling]:
        require(settings, "partial_rotary_factor", 1)
    base = number(scaling, "rope_theta", cfg.raw.get("rope_theta") or 10000)
    kind = scaling.get("rope_type") or scaling.get("type") or "default"
    require({"rope_type": kind}, "rope_type", "default", "linear", "llama3")
    divisors = None
    if kind == "llama3":
        divisors = [_band_divisor(frequency, scaling) for frequency in _plain(base, cfg.head_size)]
        constant("RoPE divisors", divisors, gguf_name = "rope_freqs.weight")
    return base, number(scaling, "factor") if kind == "linear" else 1.0, divisors

def _from_gguf(checkpoint, cfg):
    require(cfg.raw, "rope.dimension_count", cfg.head_size)
    require(cfg.raw, "rope.scaling.type", "none", "linear")
    factor = number(cfg.raw, "rope.scaling.factor", cfg.raw.get("rope.scale_linear") or 1)
    name = "rope_freqs.weight"
    divisors = read(weight(name, [cfg.head_size // 2], gguf_name = name)) if name in checkpoint.tensors else None
    return number(cfg.raw, "rope.freq_base", 10000), 1.0 if cfg.raw.get("rope.scaling.type") == "none" else factor, divisors

def _by_frequencies(positions, head_size, base, factor, divisors):
    """With the roundings of transformers."""
    frequencies = [f32(frequency / f32(factor)) for frequency in _plain(base, head_size)]
    if divisors:
        frequencies = [frequency / divisor for frequency, divisor in zip(frequencies, divisors)]
    return rotations(positions, constant("RoPE frequencies", frequencies))

def _by_steps(positions, head_size, base, factor, divisors):
    """With the roundings of llama.cpp, whose powf is certain to round to the nearest only away from a tie."""
    ratio = power(f32(base), f32(-2 / head_size))
    if f32(ratio * (1 - 3e-10)) != f32(ratio * (1 + 3e-10)):
        fail("cannot tell how llama.cpp rounds the RoPE ratio for a base of %r and heads of %d" % (base, head_size))
    divisors = constant("RoPE angle divisors", divisors or [1.0] * (head_size // 2))
    return stepped_rotations(positions, divisors, ratio, 1 / f32(factor))

def rope_angles(checkpoint, cfg):
    """Gives the function from positions to their rotations."""
    base, factor, divisors = _from_gguf(checkpoint, cfg) if cfg.gguf else _from_config(cfg)
    gguf_setting(cfg.architecture + ".rope.dimension_count", cfg.head_size)
    gguf_setting(cfg.architecture + ".rope.freq_base", base)
    if factor != 1:
        gguf_setting(cfg.architecture + ".rope.scaling.type", "linear")
        gguf_setting(cfg.architecture + ".rope.scaling.factor", factor)
    angles = _by_frequencies if "rotations" in REQUIRES else _by_steps
    return lambda positions: angles(positions, cfg.head_size, base, factor, divisors)
