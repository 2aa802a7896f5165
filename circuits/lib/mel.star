"""Log-mel features, as three products with computed matrices."""

load("lib/ops.star", "add", "linear", "log10", "mul")
load("lib/requirement.star", "needs")

_TURN = 6.283185307179586
_MAX_FRAME = 1024

# Whatever the profile: a spectrum spans more than BF16 can hold in one sum.
_EXACT = needs("linear.float_chain.v1")

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
_KNEE, _KNEE_MELS = 1000, 15
_LOG_STEP = log(6.4) / 27


def _matrix(name, rows):
    return rows_of(constant(name, [value for row in rows for value in row]), [(0, 1)], [len(rows), len(rows[0])])


def _hertz(mels):
    return mels * _KNEE / _KNEE_MELS if mels < _KNEE_MELS else _KNEE * exp((mels - _KNEE_MELS) * _LOG_STEP)


def _filters(frequencies, bins, highest):
    """Triangles of equal area, evenly spaced in mels."""
    top = _KNEE_MELS + log(highest / _KNEE) / _LOG_STEP
    edges = [_hertz(top * at / (bins + 1)) for at in range(bins + 2)]
    return [
        [
            max(0, min((each - low) / (peak - low), (high - each) / (high - peak))) * 2 / (high - low)
            for each in frequencies
        ]
        for low, peak, high in zip(edges, edges[1:], edges[2:])
    ]


def log_mel(frames, rate, bins, highest):
    """Of frames of samples, under a Hann window."""
    size = frames.shape[1]
    if size > _MAX_FRAME or bins > _MAX_FRAME:
        fail("a frame has at most %d samples, and as many features" % _MAX_FRAME)
    window, steps = [0.5 - 0.5 * cos(_TURN * at / size) for at in range(size)], range(size // 2 + 1)
    squares = []
    for name, phase in [("cosines", 0), ("sines", 0.25)]:
        wave = [cos(_TURN * (at / size - phase)) for at in range(size)]
        waves = _matrix(name, [[window[at] * wave[at * step % size] for at in range(size)] for step in steps])
        part = linear(frames, waves, requires=_EXACT)
        squares.append(mul(part, part))
    filters = _filters([step * rate / size for step in steps], bins, highest)
    return log10(linear(named("power", add(*squares)), _matrix("mel", filters), requires=_EXACT), 1e-10)
