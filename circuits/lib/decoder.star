"""The entries of a language model, around the family's own layer."""

load("@numerics", "DERIVED")
load(
    "lib/ops.star",
    "attention",
    "embedding",
    "kv_append",
    "kv_cache",
    "linear",
    "rms_norm",
    "scale",
    "select_rows",
    "soft_cap",
)
load("lib/settings.star", "refuse_unread")

_PREFILL_ROWS = 512
_DECODE_ROWS = 8


def entries(cfg, w, embedding_scale=1, least_step=0):
    """Writes the entry that embeds tokens, and starts the forward pass. Gives the inputs of that."""
    max_length(cfg.context)
    trainable(
        {name: requires["*"] for name, requires in DERIVED.items()}, padding_token=getattr(cfg, "padding_token", None)
    )
    step = max(_PREFILL_ROWS, least_step)
    entry("embed", {"prefill": {"rows": step}, "decode": {"rows": _DECODE_ROWS}})
    rows = embedding(input("tokens", "index", ["rows"], limit=cfg.vocabulary), w("token_embd"))
    output("embeddings", scale(rows, embedding_scale))

    entry(
        "forward",
        {
            "prefill": {"rows": step, "wanted": step},
            "decode": {"rows": _DECODE_ROWS, "wanted": _DECODE_ROWS},
        },
    )
    return struct(
        x=input("embeddings", "f32", ["rows", cfg.hidden]),
        positions=input("positions", "index", ["rows"], limit=cfg.context),
        wanted=input("wanted", "index", ["wanted"], limit="rows"),
        tokens=input("tokens", "index", ["rows"], limit=cfg.vocabulary),
    )


def layers(x, w, cfg, layer, wanted, count=None, last_with_state=None, **shared):
    """Calls layer(x, w, step, cfg) `count` times, which goes round the weights again if it is more than cfg.layers.

    `step` has all that is `shared`, `index`, `wanted`, `cache(window)`, `attend(q, k, v, window)` and `keep`. In the last layer with state,
    `keep` drops the rows that need no logits: a layer applies it once those rows are in its state.
    """
    count = count or cfg.layers
    last = count - 1 if last_with_state == None else last_with_state
    for index in range(count):
        section("layer %d" % index)

        def cache(window=None, kv_heads=cfg.kv_heads, head_size=cfg.head_size):
            return kv_cache("cache.%d" % index, kv_heads, head_size, window)

        def attend(q, k, v, window=None):
            return attention(q, kv_append(cache(window), k, v), cfg.scale, joined=shared.get("joined"))

        keep = (lambda rows: select_rows(rows, wanted)) if wanted and index == last else (lambda rows: rows)
        step = struct(**({"index": index, "cache": cache, "attend": attend, "keep": keep, "wanted": wanted} | shared))
        x = named("output", layer(x, lambda name, **how: w(name, index % cfg.layers, **how), step, cfg))
    section("head")
    return x


def logits(normed, w, cfg, cap=0):
    refuse_unread(cfg)
    refuse_unread(cfg.generation)
    scores = linear(normed, w("output"))
    output("logits", soft_cap(named("uncapped", scores), cap) if cap else scores)


def decoder(cfg, w, angles, layer, count=None):
    """The usual model: the layers, with `step.rotations` from `angles`, then an RMS norm and the head."""
    inputs = entries(cfg, w)
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, count, rotations=named("rotations", angles(inputs.positions)))
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg)
