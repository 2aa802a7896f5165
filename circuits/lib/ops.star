"""The operations. Each asks for what the numerics profile says, unless the circuit passes its own `requires`."""

load("@numerics", "KV_CACHE", "LINEAR", "REQUIRES")
load("lib/quant.star", "block_length")

def _op(name, operands, requires, **attributes):
    if not requires and name not in REQUIRES:
        fail("this numerics profile has no contract for %s" % name)
    return apply(name, operands, attributes, requires or REQUIRES[name])

def _role(weight):
    """attn_q for blk.0.attn_q.weight. A result is named after the weight that made it."""
    return weight.name.removesuffix(".weight").split(".")[-1]

def add(left, right, requires = None):
    return _op("add", [left, right], requires)

def mul(left, right, requires = None):
    return _op("mul", [left, right], requires)

def silu(x, requires = None):
    return _op("silu", [x], requires)

def embedding(tokens, table, requires = None):
    return _op("embedding", [tokens, table], requires)

def select_rows(x, indices, requires = None):
    return _op("select_rows", [x, indices], requires)

def rms_norm(x, weight, epsilon, requires = None):
    """Normalises each run of a row that is as long as `weight`: the whole row, or each head."""
    return named(_role(weight), _op("rms_norm", [x, weight], requires, epsilon = epsilon))

def linear(x, weights, requires = None):
    block = block_length(weights.dtype)
    if not requires and block not in LINEAR:
        fail("this numerics profile has no contract for %s weights, such as %s" % (weights.dtype, weights.name))
    if block > 1:
        x = named("%s_q8x%d" % (x.name, block), _op("quantize", [x], None, block = block))
    return named(_role(weights), _op("linear", [x, weights], requires or LINEAR[block]))

def rotations(positions, frequencies, requires = None):
    return _op("rotations", [positions, frequencies], requires)

def stepped_rotations(positions, divisors, ratio, scale, requires = None):
    return _op("stepped_rotations", [positions, divisors], requires, ratio = ratio, scale = scale)

def rope(x, rotations, head_size, adjacent, requires = None):
    return _op("rope", [x, rotations], requires, head_size = head_size, adjacent = int(adjacent))

def kv_cache(name, kv_heads, head_size):
    return state(name, [kv_heads, head_size], **KV_CACHE)

def kv_append(cache, keys, values, requires = None):
    """Gives the cache with this step's rows in it."""
    return _op("kv_append", [cache, keys, values], requires)

def attention(q, cache, scale, requires = None):
    return _op("attention", [q, cache], requires, scale = scale)
