"""Which layers see only their latest tokens."""

load("lib/settings.star", "count", "each_layer", "flag", "given", "no_effect", "positive", "write")

_SLIDES = {"sliding_attention": True, "full_attention": False, True: True, False: False}


def sliding_layers(cfg, key, default):
    return each_layer(cfg, key, default, _SLIDES)


def requested_window(cfg, default):
    """`sliding_window`, or None: it counts only with `use_sliding_window`."""
    no_effect(cfg, "sliding_window")
    if flag(cfg, "use_sliding_window", None, False) and cfg.raw.get("sliding_window", default) != None:
        return count(cfg, "sliding_window", None, default)
    return None


def windows_by_layer(cfg, window, usual):
    """The window of each layer, or None. Without `layer_types`, the layers that are `usual` slide."""
    slides = sliding_layers(cfg, "layer_types", [window != None and each for each in usual])
    if any(slides):
        gguf_obstacle("it has sliding layers")
        window = window or fail("layer_types has sliding layers, but use_sliding_window or sliding_window is not set")
    return [window if each else None for each in slides]


def windows_on_request(cfg, first_layer=None):
    """As windows_by_layer, where the layers from `max_window_layers` on are the usual ones."""
    window = requested_window(cfg, 4096)
    no_effect(cfg, "max_window_layers")
    if first_layer == None:
        first_layer = count(cfg, "max_window_layers", None, 0 if "max_window_layers" in cfg.raw else 28)
    return windows_by_layer(cfg, window, [index >= first_layer for index in range(cfg.layers)])


def alternating_windows(cfg, default):
    """The window of each layer, or None, in a family whose even layers usually slide."""
    window = count(cfg, "sliding_window", "attention.sliding_window", default)
    key = "attention.sliding_window_pattern" if cfg.gguf else "layer_types"
    if type(given(cfg, key)) == "list":
        slides = sliding_layers(cfg, key, None)
    else:
        period = positive(key, given(cfg, key, 2))
        slides = [(index + 1) % period != 0 for index in range(cfg.layers)]
    return [window if each else None for each in write(cfg, "attention.sliding_window_pattern", slides)]
