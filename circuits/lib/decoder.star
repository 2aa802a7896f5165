"""The entries of a language model, around the family's own layer."""

load("lib/ops.star", "embedding", "kv_cache", "linear", "rms_norm", "select_rows")

_PREFILL_ROWS = 512
_DECODE_ROWS = 8

def decoder(cfg, w, angles, layer):
    """Calls layer(x, w, step, cfg) for each layer.

    `step` has the layer's `index` and `cache`, the rows' `rotations`, and `keep`, which in the last layer drops the
    rows that need no logits. A layer applies it once those rows are in the cache.
    """
    max_length(cfg.context)

    entry("embed", {"prefill": {"rows": _PREFILL_ROWS}, "decode": {"rows": _DECODE_ROWS}})
    output("embeddings", embedding(input("tokens", "index", ["rows"], limit = cfg.vocabulary), w("token_embd")))

    entry("forward", {
        "prefill": {"rows": _PREFILL_ROWS, "wanted": _PREFILL_ROWS},
        "decode": {"rows": _DECODE_ROWS, "wanted": _DECODE_ROWS},
    })
    x = input("embeddings", "f32", ["rows", cfg.hidden])
    turns = named("rotations", angles(input("positions", "index", ["rows"], limit = cfg.context)))
    wanted = input("wanted", "index", ["wanted"], limit = "rows")
    for index in range(cfg.layers):
        section("layer %d" % index)
        step = struct(
            index = index,
            cache = kv_cache("cache.%d" % index, cfg.kv_heads, cfg.head_size),
            rotations = turns,
            keep = (lambda rows: select_rows(rows, wanted)) if index == cfg.layers - 1 else (lambda rows: rows),
        )
        x = named("output", layer(x, lambda name: w(name, index), step, cfg))
    section("head")
    output("logits", linear(rms_norm(x, w("output_norm"), cfg.epsilon), w("output")))
