"""Which layers see only their latest tokens."""

load("lib/settings.star", "count", "each_layer", "flag")

_SLIDES = {"sliding_attention": True, "full_attention": False, True: True, False: False}


def sliding_layers(cfg, key, default):
    return each_layer(cfg, key, default, _SLIDES)


def windows_on_request(cfg, first_layer=None):
    """The window of each layer, or None, where `sliding_window` counts only with `use_sliding_window`."""
    window = None
    if flag(cfg, "use_sliding_window", None, False) and cfg.raw.get("sliding_window", 4096) != None:
        window = count(cfg, "sliding_window", None, 4096)
    if first_layer == None:
        first_layer = count(cfg, "max_window_layers", None, 0 if "max_window_layers" in cfg.raw else 28)
    slides = sliding_layers(
        cfg, "layer_types", [window != None and index >= first_layer for index in range(cfg.layers)]
    )
    if any(slides):
        gguf_obstacle("it has sliding layers")
        window = window or fail("layer_types has sliding layers, but use_sliding_window or sliding_window is not set")
    return [window if each else None for each in slides]
