"""Gemma 3: a norm before and after each block, and mostly sliding layers, which have a RoPE of their own.

EmbeddingGemma is the same with attention both ways.
"""

load("gemma3_vision.star", "encoder", vision_settings="settings")
load("lib/blocks.star", "gated_ffn")
load("lib/decoder.star", "entries", "layers", "logits")
load("lib/embedder.star", "stated_pooling", "text_entry", "text_layers", "vectors")
load("lib/ops.star", "add", "gelu_tanh", "linear", "rms_norm", "rope")
load("lib/rope.star", "rope_angles")
load(
    "lib/settings.star",
    "count",
    "decoder_settings",
    "extended",
    "given",
    "no_effect",
    "number",
    "positive",
    "require",
    "write",
)
load("lib/vision.star", "sees")
load("lib/weights.star", "common_tensors", "held", "weight_finder")
load("lib/windows.star", "sliding_layers")

ARCHITECTURES = ["gemma3", "gemma3_text", "gemma-embedding", "gemma3+gemma3"]
OPTIONAL_ENCODERS = ["gemma3", "gemma3_text", "gemma3+gemma3"]
NO_EFFECT = ["mm_tokens_per_image"]

DEFAULTS = {
    "hidden": 2304,
    "ffn": 9216,
    "heads": 8,
    "kv_heads": 4,
    "head_size": 256,
    "context": 131072,
    "epsilon": 1e-6,
    "tied": True,
    "padding_token": 0,
    "activations": ["gelu_pytorch_tanh"],
}

# The published models reach this length only with scaled RoPE.
_SCALED_CONTEXT = 131072


def layer(x, w, step, cfg):
    def norm(rows, name):
        return rms_norm(rows, w(name), cfg.epsilon)

    slides = cfg.slides[step.index]
    h = norm(x, "attn_norm")
    q, k, v = [linear(h, w(name)) for name in ["attn_q", "attn_k", "attn_v"]]
    q = named("rope_q", rope(norm(q, "attn_q_norm"), step.rotations[slides], cfg.head_size, adjacent=False))
    k = named("rope_k", rope(norm(k, "attn_k_norm"), step.rotations[slides], cfg.head_size, adjacent=False))
    mixed = step.attend(q, k, v, cfg.window if slides else None)
    x = step.keep(named("attended", add(x, norm(linear(mixed, w("attn_output")), "post_attention_norm"))))
    return add(x, norm(gated_ffn(norm(x, "ffn_norm"), w, gelu_tanh), "post_ffw_norm"))


def sandwich_tensors(cfg, plus):
    norms = {
        "post_attention_norm": "post_attention",
        "ffn_norm": "pre_feedforward",
        "post_ffw_norm": "post_feedforward",
    }
    return common_tensors(cfg, plus) | {
        name: held(stem + "_layernorm", [cfg.hidden], plus=plus) for name, stem in norms.items()
    }


def window_settings(cfg, default_window, causal=True):
    """Adds `slides` for each layer, their `window`, and the `cap` on logits."""
    require(cfg, "hidden_activation", "gelu_pytorch_tanh")
    require(cfg, "attn_logit_softcapping")
    require(cfg, "use_bidirectional_attention", not causal, "vision")
    no_effect(cfg, "sliding_window_pattern")  # beside layer_types
    window = count(cfg, "sliding_window", "attention.sliding_window", 0 if cfg.gguf else default_window)
    key = (
        "attention.sliding_window_pattern"
        if cfg.gguf
        else "layer_types"
        if given(cfg, "layer_types")
        else "sliding_window_pattern"
    )
    if type(given(cfg, key)) == "list":
        slides = sliding_layers(cfg, key, None)
    else:
        period = positive(key, given(cfg, key, 6))
        slides = [(index + 1) % period != 0 for index in range(cfg.layers)]
    slides = write(cfg, "attention.sliding_window_pattern", [each and window > 0 for each in slides])
    return extended(
        cfg, window=window, slides=slides, cap=number(cfg, "final_logit_softcapping", "final_logit_softcapping", 0)
    )


def rotations_by_kind(checkpoint, cfg, positions, full_default, head_sizes={}):
    """For sliding layers under True, and for the others under False."""
    nested = given(cfg, "rope_parameters", {})
    if type(nested) != "dict" or [key for key in nested if key not in ["full_attention", "sliding_attention"]]:
        fail("the RoPE settings %r are not implemented" % nested)
    parameters = {
        False: {"rope_theta": given(cfg, "rope_theta", 1e6)}
        | (nested.get("full_attention") or full_default)
        | given(cfg, "rope_scaling", {}),
        True: {"rope_theta": given(cfg, "rope_local_base_freq", 1e4)} | (nested.get("sliding_attention") or {}),
    }
    return {
        slides: named(
            name, rope_angles(checkpoint, cfg, parameters[slides], head_sizes.get(slides), sliding=slides)(positions)
        )
        for slides, name in [(False, "rotations"), (True, "sliding_rotations")]
    }


def query_scale(cfg, layers_of_largest):
    """GGUF omits the scalar. It is the head size in every published model but the largest."""
    implied = cfg.hidden // cfg.heads if cfg.layers == layers_of_largest else cfg.head_size
    scalar = number(cfg, "query_pre_attn_scalar", None, implied if cfg.gguf else 256)
    if scalar != implied:
        gguf_obstacle("its query_pre_attn_scalar is not %d" % implied)
    return power(scalar, -0.5)


def _pass_over_image_keys(cfg):
    """Google's GGUF files describe the image encoder too. So do Ollama's, which leave out the scaling of RoPE."""
    no_effect(cfg, "mm.*", "vision.*")
    has_encoder = any([key.startswith("vision.") or key.startswith("mm.") for key in cfg.raw])
    if cfg.gguf and has_encoder and cfg.context >= _SCALED_CONTEXT:
        for key in ["rope.freq_base", "rope.scaling.factor"]:
            if given(cfg, key) == None:
                fail("gemma3.%s is missing, as in Ollama's own files; get the model from its publisher" % key)


def _embed(checkpoint, cfg, w):
    pooling = stated_pooling(checkpoint, cfg, "mean")
    inputs = text_entry(cfg, w, embedding_scale=power(cfg.hidden, 0.5))
    x = text_layers(
        inputs.x,
        w,
        extended(cfg, window=cfg.window // 2),  # the setting is its whole width
        layer,
        inputs,
        pooling.mode,
        finish=lambda x: rms_norm(x, w("output_norm"), cfg.epsilon),
        rotations=rotations_by_kind(checkpoint, cfg, inputs.positions, {}),
    )
    vectors(x, checkpoint, cfg, inputs, pooling, dense_in_gguf=True)


def build(checkpoint):
    defaults = DEFAULTS | {"layers": 26, "vocabulary": 262208}
    stated = checkpoint.settings
    causal = (
        stated.get("use_bidirectional_attention") != True and stated.get("general.architecture") != "gemma-embedding"
    )
    architecture = "gemma3" if causal else "gemma-embedding"
    cfg = decoder_settings(checkpoint, architecture, defaults, gguf_qk="unchanged", causal=causal)
    cfg = window_settings(cfg, 4096, causal)
    _pass_over_image_keys(cfg)
    cfg = extended(cfg, scale=query_scale(cfg, layers_of_largest=62))

    images = vision_settings(checkpoint, cfg) if causal and sees(checkpoint) else None
    w = weight_finder(checkpoint, cfg, sandwich_tensors(cfg, plus=1), sees=images != None)
    if not causal:
        _embed(checkpoint, cfg, w)
        return
    inputs = entries(cfg, w, embedding_scale=power(cfg.hidden, 0.5), least_step=images.rows if images else 0)
    shared = {
        "rotations": rotations_by_kind(checkpoint, cfg, inputs.positions, {}),
        "joined": input("joined", "index", ["rows"], limit=2) if images else None,
    }
    x = layers(inputs.x, w, cfg, layer, inputs.wanted, **shared)
    logits(rms_norm(x, w("output_norm"), cfg.epsilon), w, cfg, cfg.cap)
    if images:
        encoder(checkpoint, images, cfg)
