"""The image encoder of Gemma 4: a Gemma with positions on two axes, whose products may be clamped."""

load("lib/encoder.star", "encoder_weights", "in_layer")
load(
    "lib/ops.star",
    "add",
    "add_bias",
    "axial_rotations",
    "clamp",
    "embedding",
    "full_attention",
    "gelu_tanh",
    "linear",
    "mul",
    "plain_rms_norm",
    "rms_norm",
    "rope",
    "scale",
    "scale_columns",
)
load("lib/rope.star", "plain_frequencies")
load("lib/settings.star", "count", "extended", "flag", "given", "number", "positive", "require", "write")
load("lib/vision.star", "see", "summed", "vision_settings")
load("lib/weights.star", "held", "part")

# It is part of gemma4.star.
ARCHITECTURES = []

_DEFAULTS = {"hidden": 768, "ffn": 3072, "layers": 16, "heads": 12, "patch": 16}
_PROCESSOR = {"image_mean": 0, "image_std": 1, "do_normalize": False, "resample": 3}
_THETA = 100
_LARGEST = 3.4028234663852886e38
_BOUNDS = ["input_min", "input_max", "output_min", "output_max"]


def settings(checkpoint, text):
    """Its `rows` is the most that an image takes."""
    cfg = vision_settings(checkpoint, "gemma4v", text, _DEFAULTS | _PROCESSOR)
    merge = count(cfg, "pooling_kernel_size", "projector.scale_factor", 3)
    area = cfg.patch * merge * cfg.patch * merge
    rows = (
        count(cfg, None, "image_max_pixels", 280 * area) // area
        if cfg.gguf
        else count(cfg.processor, "max_soft_tokens", None, 280)
    )
    rows = min(rows, checkpoint.image_tokens or rows)
    require(cfg.processor, "pooling_kernel_size", merge)
    require(cfg, "attention_bias", False)
    require(cfg, "rope_parameters", *[{"rope_type": kind, "rope_theta": _THETA} for kind in ["axial", "default"]])
    write(cfg, "image_max_pixels", rows * area)
    write(cfg, "image_size", given(cfg, "image_size", 224))  # has no effect, but llama.cpp wants one
    table = checkpoint.tensors.get("v.position_embd.weight")
    return extended(
        cfg,
        merge=merge,
        rows=positive("max_soft_tokens", rows),
        head_size=count(cfg, "head_dim", "attention.head_dim", cfg.head_size if cfg.gguf else 64),
        kv_heads=count(cfg, "num_key_value_heads", "attention.head_count_kv", cfg.heads if cfg.gguf else 12),
        places=table["shape"][1] if table else count(cfg, "position_embedding_size", None, 10240),
        epsilon=number(cfg, "rms_norm_eps", "attention.layer_norm_epsilon", 1e-6),
        clamps=cfg.gguf or flag(cfg, "use_clipped_linears", None, False),
        standardizes="v.std_bias" in checkpoint.tensors or flag(cfg, "standardize", None, False),
    )


def _tensors(cfg, text):
    queries, keys, area, vector = (
        cfg.heads * cfg.head_size,
        cfg.kv_heads * cfg.head_size,
        cfg.patch * cfg.patch,
        [cfg.hidden],
    )
    products = {
        "attn_q": ("self_attn.q_proj", [queries, cfg.hidden]),
        "attn_k": ("self_attn.k_proj", [keys, cfg.hidden]),
        "attn_v": ("self_attn.v_proj", [keys, cfg.hidden]),
        "attn_out": ("self_attn.o_proj", [cfg.hidden, queries]),
        "ffn_gate": ("mlp.gate_proj", [cfg.ffn, cfg.hidden]),
        "ffn_up": ("mlp.up_proj", [cfg.ffn, cfg.hidden]),
        "ffn_down": ("mlp.down_proj", [cfg.hidden, cfg.ffn]),
    }
    tensors = {name: (stem + ".linear", shape) for name, (stem, shape) in products.items()}
    for name, (stem, _) in products.items():
        tensors |= {name + "." + bound: held(stem + "." + bound, [1], gguf_suffix="") for bound in _BOUNDS}
    return tensors | {
        "v.patch_embd": held(
            "vision_tower.patch_embedder.input_proj",
            [cfg.hidden, 3 * area],
            exact=True,
            gguf_shape=[cfg.hidden, 3, cfg.patch, cfg.patch],
            gguf_columns=lambda: [at % area * 3 + at // area for at in range(3 * area)],
        ),
        "v.position_embd": held(
            "vision_tower.patch_embedder.position_embedding_table", [2, cfg.places, cfg.hidden], exact=True
        ),
        "ln1": ("input_layernorm", vector),
        "attn_post_norm": ("post_attention_layernorm", vector),
        "ln2": ("pre_feedforward_layernorm", vector),
        "ffn_post_norm": ("post_feedforward_layernorm", vector),
        "attn_q_norm": ("self_attn.q_norm", [cfg.head_size]),
        "attn_k_norm": ("self_attn.k_norm", [cfg.head_size]),
        "v.std_bias": held("vision_tower.std_bias", vector, gguf_suffix=""),
        "v.std_scale": held("vision_tower.std_scale", vector, gguf_suffix=""),
        "mm.input_projection": ("embed_vision.embedding_projection", [text.hidden, cfg.hidden]),
    }


def _clamped(x, w, name, cfg):
    found = [w(name + end, optional=cfg.gguf, export=False) for end in ["_min", "_max"]] if cfg.clamps else [None] * 2
    bounds = [
        min(max(read(each)[0], -_LARGEST), _LARGEST) if each else far for each, far in zip(found, [-_LARGEST, _LARGEST])
    ]
    for each, bound in zip(found, bounds):
        if each:
            gguf_tensor(constant(each.name, [bound]), projector=True)
    return x if bounds == [-_LARGEST, _LARGEST] else named(name.replace(".", "_"), clamp(x, *bounds))


def _layer(x, w, turns, cfg):
    def project(rows, name, matrix=None):
        return _clamped(linear(_clamped(rows, w, name + ".input", cfg), matrix or w(name)), w, name + ".output", cfg)

    def norm(rows, name):
        return rms_norm(rows, w(name), cfg.epsilon)

    def paired(name):
        """Each half of a head turns by itself. With its middle quarters swapped, a head turns as a whole."""
        whole, quarter = w(name), cfg.head_size // 4
        starts = [head + at * quarter for head in range(0, whole.shape[0], cfg.head_size) for at in [0, 2, 1, 3]]
        return part(name, whole, [(start, start + quarter) for start in starts])

    h = norm(x, "ln1")
    q, k = [
        rope(
            rms_norm(project(h, name, paired(name)), paired(name + "_norm"), cfg.epsilon),
            turns,
            cfg.head_size,
            adjacent=False,
        )
        for name in ["attn_q", "attn_k"]
    ]
    mixed = full_attention(q, k, plain_rms_norm(project(h, "attn_v"), cfg.head_size, cfg.epsilon), cfg.head_size, 1)
    x = named("attended", add(x, norm(project(mixed, "attn_out"), "attn_post_norm")))
    h = norm(x, "ln2")
    gated = mul(gelu_tanh(project(h, "ffn_gate")), project(h, "ffn_up"))
    return named("output", add(x, norm(project(gated, "ffn_down"), "ffn_post_norm")))


def _steps(cfg, text):
    """The most squares that keep the image's shape; or one line of them, if it is too long for that."""
    unit = cfg.patch * cfg.merge
    sizes = {
        "factor": "sqrt(%d / (width * height))" % (cfg.rows * unit * unit),
        "across": "floor(factor * width / %d)" % unit,
        "down": "floor(factor * height / %d)" % unit,
    }
    side = "%d * ({own} < 1 ? 1 : {other} < 1 ? max(min(floor({ratio}), %d), 1) : {own})" % (unit, cfg.rows)
    width = side.format(own="across", other="down", ratio="width / height")
    return {
        "sizes": sizes.items(),
        "resizes": [(width, side.format(own="down", other="across", ratio="height / width"))],
        "channels_last": not cfg.gguf,
        "levels": [2 * f32(level - 0.5) for level in cfg.levels],
        "row_token": given(text, "pad_token_id", 0),
        "placeholder": "<|image|>",
        "before": "<|image>",
        "after": "<image|>",
    }


def encoder(checkpoint, cfg, text):
    if cfg.head_size % 4:
        fail("the image encoder's head_dim must be a multiple of 4")
    for name in checkpoint.tensors:
        if name.startswith("mm.a."):  # for audio
            ignore(name)
    w = encoder_weights(checkpoint, _tensors(cfg, text), "vision_tower.encoder.layers", cfg.layers)
    image = see(cfg, cfg.rows, cfg.merge, cfg.places, **_steps(cfg, text))
    tables = [rows_of(w("v.position_embd"), [(axis, axis + 1)], [cfg.places, cfg.hidden]) for axis in range(2)]
    places = add(embedding(image.x, tables[0]), embedding(image.y, tables[1]))
    x = named("placed", add(linear(image.pixels, w("v.patch_embd")), places))
    frequencies = plain_frequencies(_THETA, cfg.head_size // 2)
    turns = axial_rotations(
        [image.y, image.y, image.x], frequencies * 2, [2] * len(frequencies) + [1] * len(frequencies)
    )
    for index in range(cfg.layers):
        x = _layer(x, in_layer(w, index), turns, cfg)

    section("pooler")
    x = named("pooled", scale(summed(x, image, cfg), power(cfg.hidden, 0.5) / (cfg.merge * cfg.merge)))
    if cfg.standardizes:
        x = scale_columns(
            add_bias(x, constant("negated std_bias", [-bias for bias in read(w("v.std_bias"))])), w("v.std_scale")
        )
    output("embeddings", linear(plain_rms_norm(x, cfg.hidden, cfg.epsilon), w("mm.input_projection")))
