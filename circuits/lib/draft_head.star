"""What the circuits of draft heads share. A head predicts the token after next from a token and the hidden row before it."""

load("lib/ops.star", "add", "causal_conv", "filled", "linear", "recurrent_state")
load("lib/settings.star", "count", "extended", "write")
load("lib/weights.star", "part", "reshaped")

_ROWS = 16
_DECODE_ROWS = 8


def without_draft_layers(checkpoint, cfg):
    """GGUF counts the layers of a draft head among the others. Gives the settings of the model alone."""
    own_layers = write(cfg, "block_count", cfg.layers - count(cfg, None, "nextn_predict_layers", 0))
    write(cfg, "nextn_predict_layers", 0)
    stems = [["blk", str(index)] for index in range(own_layers, cfg.layers)]
    for name in checkpoint.tensors:
        if name.split(".")[:2] in stems:
            ignore(name)
    return extended(cfg, layers=own_layers)


def draft_entry(cfg):
    """Starts the head's entry, and gives its inputs. It and `forward` must output `hidden` after their logits."""
    entry(
        "draft", {"prefill": {"rows": _ROWS, "wanted": _ROWS}, "decode": {"rows": _DECODE_ROWS, "wanted": _DECODE_ROWS}}
    )
    return struct(
        x=input("embeddings", "f32", ["rows", cfg.hidden]),
        positions=input("positions", "index", ["rows"], limit=cfg.context),
        wanted=input("wanted", "index", ["wanted"], limit="rows"),
        hidden=input("previous", "f32", ["rows", cfg.hidden]),
    )


def joined_linear(left, right, weights):
    """The product of two rows side by side and a matrix."""
    columns, depth = weights.shape
    halves = weight(weights.name, reshaped(weights, [2 * columns, depth // 2]))
    products = [
        linear(x, part(name, halves, [(2 * column + half, 2 * column + half + 1) for column in range(columns)]))
        for half, (name, x) in enumerate([("of_token", left), ("of_hidden", right)])
    ]
    return add(*products)


def previous_rows(x):
    """For each token the row of the one before, and zeros for the first."""
    width = x.shape[1]
    taps = rows_of(constant("a delay of one token", [1.0] * width + [0.0] * width), [(0, 1)], [2, width])
    return named("previous", causal_conv(x, taps, filled(0.0, width), recurrent_state("latest_hidden", [2, width])))


def side_checkpoint(checkpoint, prefix, container, settings):
    """The tensors under a prefix, as weight_finder and decoder_settings take a checkpoint."""
    tensors = {name.removeprefix(prefix): own for name, own in checkpoint.tensors.items() if name.startswith(prefix)}
    return struct(
        prefix=prefix,
        container=container,
        settings=settings,
        tensors=tensors,
        generation={},
        blank=False,
        quant=checkpoint.quant,
    )
