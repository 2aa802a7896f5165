"""The operations. Each asks for what the numerics profile says, unless the circuit passes its own `requires`."""

load("@numerics", "KV_CACHE", "LINEAR", "REQUIRES")


def _op(name, operands, requires, **attributes):
    if not requires and name not in REQUIRES:
        fail("this numerics profile has no contract for %s" % name)
    return apply(name, operands, attributes, requires or REQUIRES[name])


def _role(weight):
    """attn_q for blk.0.attn_q.weight. A result is named after the weight that made it."""
    return weight.name.removesuffix(".weight").removesuffix(".scale").split(".")[-1]


def filled(value, size):
    return constant("%d times %r" % (size, value), [value] * size)


def add(left, right, requires=None):
    return _op("add", [left, right], requires)


def mul(left, right, requires=None):
    return _op("mul", [left, right], requires)


def silu(x, requires=None):
    return _op("silu", [x], requires)


def sigmoid(x, requires=None):
    return _op("sigmoid", [x], requires)


def tanh(x):
    return soft_cap(x, 1)


def gelu_tanh(x, requires=None):
    return _op("gelu_tanh", [x], requires)


def gelu(x, requires=None):
    return _op("gelu", [x], requires)


def clamp(x, least, most, requires=None):
    return _op("clamp", [x], requires, least=least, most=most)


def clamped_swiglu(gate, up, alpha, limit, requires=None):
    return _op("clamped_swiglu", [gate, up], requires, alpha=alpha, limit=limit)


def log10(x, least, requires=None):
    return _op("log10", [x], requires, least=least)


def relu_squared(x, requires=None):
    return _op("relu_squared", [x], requires)


def soft_cap(x, cap, requires=None):
    return _op("soft_cap", [x], requires, cap=cap)


def scale(x, factor, requires=None):
    return x if factor == 1 else _op("scale", [x], requires, factor=factor)


def scale_columns(x, factors, requires=None):
    return named(_role(factors), _op("scale_columns", [x, factors], requires))


def add_bias(x, bias, requires=None):
    return _op("add_bias", [x, bias], requires)


def embedding(tokens, table, requires=None):
    return _op("embedding", [tokens, table], requires)


def select_rows(x, indices, requires=None):
    return _op("select_rows", [x, indices], requires)


def spread_rows(x, indices, requires=None):
    return _op("spread_rows", [x, indices], requires)


def columns(x, first, count, requires=None):
    return _op("columns", [x], requires, first=first, count=count)


def join_heads(left, right, heads, requires=None):
    return _op("join_heads", [left, right], requires, heads=heads)


def unfold(x, places, count, stride, before=0, by_column=False, requires=None):
    """Puts `count` rows side by side, from `place * stride - before` on."""
    return _op("unfold", [x, places], requires, count=count, stride=stride, before=before, by_column=int(by_column))


def stretched_embedding(y, x, table, side, requires=None):
    return _op("stretched_embedding", [y, x, table], requires, side=side)


def rms_norm(x, weight, epsilon, requires=None):
    """Normalises each run of a row that is as long as `weight`: the whole row, or each head."""
    return named(_role(weight), _op("rms_norm", [x, weight], requires, epsilon=epsilon))


def plain_rms_norm(x, size, epsilon, requires=None):
    """Normalises each run of `size`, with no weight."""
    return named(x.name + "_normed", _op("rms_norm", [x, filled(1.0, size)], requires, epsilon=epsilon))


def layer_norm(x, weight, bias, epsilon, requires=None):
    return named(_role(weight), _op("layer_norm", [x, weight, bias], requires, epsilon=epsilon))


def _times_weights(name, x, weights, more, requires):
    if hasattr(weights, "unscaled"):
        y = _times_weights(name, x, weights.unscaled, more, requires)
        unscaled = named(y.name + "_unscaled", y)
        if more:
            return named(y.name, scale_experts(unscaled, weights.scale, more[0]))
        return named(y.name, scale(unscaled, read(weights.scale)[0]))
    block = format_activation_block(weights.dtype)
    if not requires and block not in LINEAR.get(name, {}):
        fail("this numerics profile has no contract for %s weights, such as %s" % (weights.dtype, weights.name))
    if block > 1:
        x = named("%s_q8x%d" % (x.name, block), _op("quantize", [x], None, block=block))
    return named(_role(weights), _op(name, [x, weights] + more, requires or LINEAR[name][block]))


def linear(x, weights, bias=None, requires=None):
    y = _times_weights("linear", x, weights, [], requires)
    return named(y.name, add_bias(named(y.name + "_unbiased", y), bias)) if bias else y


def expert_linear(x, weights, chosen, requires=None):
    return _times_weights("expert_linear", x, weights, [chosen], requires)


def add_expert_bias(x, bias, chosen, requires=None):
    return _op("add_expert_bias", [x, bias, chosen], requires)


def scale_experts(x, factors, chosen, requires=None):
    return _op("scale_experts", [x, factors, chosen], requires)


def head_linear(x, weights, requires=None):
    """Each head of `x` times its own matrix of the stack."""
    return expert_linear(x, weights, _op("every_expert", [x], None, slots=weights.shape[0]), requires)


def top_k(scores, slots, requires=None, groups=0, kept_groups=0, counted=0):
    """With `groups`, only the best `kept_groups` compete. A group scores the sum of its best `counted` experts."""
    return _op("top_k", [scores], requires, slots=slots, groups=groups, kept_groups=kept_groups, counted=counted)


def chosen_scores(scores, chosen, normalised, epsilon, factor, requires=None):
    return _op("chosen_scores", [scores, chosen], requires, normalised=int(normalised), epsilon=epsilon, factor=factor)


def route_weights(scores, chosen, factors, among_chosen, requires=None):
    return _op("route_weights", [scores, chosen, factors], requires, among_chosen=int(among_chosen))


def mix_experts(x, weights, requires=None):
    return _op("mix_experts", [x, weights], requires)


def scale_rows(x, factors, requires=None):
    """`factors` has one number for each row."""
    return mix_experts(x, factors, requires)


def rotations(positions, frequencies, magnitude=1, requires=None):
    return _op("rotations", [positions, frequencies], requires, magnitude=magnitude)


def axial_rotations(positions, frequencies, axes, magnitude=1, requires=None):
    """`positions` are those on three axes, and `axes` says which of them turns each pair."""
    table = [frequency if own == axis else 0 for axis in range(3) for frequency, own in zip(frequencies, axes)]
    table = rows_of(constant("RoPE frequencies by axis", table), [(0, 1)], [3, len(frequencies)])
    return _op("axial_rotations", positions + [table], requires, magnitude=magnitude)


def stepped_rotations(positions, divisors, ratio, scale, requires=None):
    return _op("stepped_rotations", [positions, divisors], requires, ratio=ratio, scale=scale)


def rope(x, rotations, head_size, adjacent, requires=None):
    return _op("rope", [x, rotations], requires, head_size=head_size, adjacent=int(adjacent))


def kv_cache(name, kv_heads, head_size, window=None):
    return state(name, [kv_heads, head_size], window=window, **KV_CACHE)


def kv_append(cache, keys, values, requires=None):
    """Gives the cache with this step's rows in it."""
    return _op("kv_append", [cache, keys, values], requires)


def attention(q, cache, scale, requires=None, joined=None, sinks=None, score_cap=0):
    """With `joined`, the rows of an image see each other too. `sinks` has one more score for each head."""
    operands = [q, cache] + [each for each in [joined, sinks] if each]
    return _op("attention", operands, requires, scale=scale, score_cap=score_cap)


def latent_attention(name, q, keys, value_size, scale):
    """Keeps one key for each token in a cache of this name. All heads share it, and its first elements are its value."""
    cache = state(name, [1, keys.shape[1]], value_size=value_size, **KV_CACHE)
    appended = _op("kv_append", [cache, keys], None, value_size=value_size)
    return _op("attention", [q, appended], None, scale=scale, value_size=value_size)


def full_attention(q, k, v, head_size, scale, requires=None):
    return named("attention", _op("full_attention", [q, k, v], requires, head_size=head_size, scale=scale))


def text_attention(q, k, v, positions, head_size, scale, before, after, requires=None):
    """The rows are texts, one after another. A row sees its own, from `before` rows back to `after` rows ahead."""
    how = {"head_size": head_size, "scale": scale, "before": before, "after": after}
    return named("attention", _op("text_attention", [q, k, v, positions], requires, **how))


def pool_rows(x, firsts, lasts, largest=False, by_root=False, requires=None):
    return _op("pool_rows", [x, firsts, lasts], requires, largest=int(largest), by_root=int(by_root))


def kv_panels(k, v, head_size, requires=None):
    return _op("kv_panels", [k, v], requires, head_size=head_size)


def cross_attention(q, panels, head_size, scale, requires=None):
    return _op("cross_attention", [q, panels], requires, head_size=head_size, scale=scale)


def recurrent_state(name, shape):
    return state(name, shape, dtype="f32", layout="rows.v1")


def causal_conv(x, taps, bias, state, requires=None):
    return _op("causal_conv", [x, taps, bias, state], requires)


def causal_conv_silu(x, taps, bias, state, requires=None):
    return _op("causal_conv_silu", [x, taps, bias, state], requires)


def gated_delta(q, k, v, steps, step_bias, rates, strengths, state, epsilon, tiled, requires=None):
    operands = [q, k, v, steps, step_bias, rates, strengths, state]
    return _op("gated_delta", operands, requires, epsilon=epsilon, tiled=int(tiled))


def selective_scan(q, k, v, steps, step_bias, rates, skips, state, requires=None):
    return _op("selective_scan", [q, k, v, steps, step_bias, rates, skips, state], requires)
