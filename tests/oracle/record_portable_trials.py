"""Record FP32 transformers on the trials of the portable profile. The gguf package or ggml decodes their blocks.

Needs torch, transformers 5.27.1, gguf, llama-cpp-python and blake3. A trial's tolerance is twice the largest
error that an FP16 cache and 8-bit activations cause in transformers itself.
"""

import json
from collections.abc import Callable

import numpy as np
import torch
import transformers
import trials
from record_models import DATA, HalfCache, tiny_model
from trials import Checkpoint, Folder, Tiny

FORMATS = ["f32", "f16", "bf16", *trials.HALVES, *trials.OTHER_STEPS]
# These also stand for attention and the cache, so they have two layers and cross a chunk of 128 tokens.
LONG = {"f16": "qwen3", "q4_k": "llama"}
# These tiny models hold the operations that have no weight format.
FAMILIES = ["gemma4", "qwen3_5", "nemotron_h", "gpt2", "gpt_oss", "deepseek_v3"]
SHORT_STEPS, LONG_STEPS = [11, 1, 3], [125, 1, 6, 13]
# Beyond Llama's: settings in GGUF, and in transformers.
MORE_SETTINGS = {
    "qwen3moe": (
        {"expert_count": trials.EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": trials.WIDTH},
        {
            "num_experts": trials.EXPERTS,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": trials.WIDTH,
            "norm_topk_prob": True,
        },
    ),
    "gemma3": ({"attention.sliding_window": 5}, {"sliding_window": 5, "query_pre_attn_scalar": 64}),
}
MODEL_TYPES = {"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}
GEMMA_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
PARTS = {
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{part}_exps": f"mlp.experts.{part}_proj" for part in ("gate", "up", "down")},
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def network(tiny: Tiny) -> torch.nn.Module:
    config = transformers.AutoConfig.for_model(
        MODEL_TYPES.get(tiny.architecture, tiny.architecture),
        vocab_size=trials.VOCABULARY,
        hidden_size=trials.WIDTH,
        intermediate_size=trials.WIDTH,
        num_hidden_layers=tiny.layers,
        num_attention_heads=tiny.heads,
        num_key_value_heads=tiny.kv_heads,
        head_dim=tiny.head_size,
        rms_norm_eps=1e-5,
        rope_theta=10000.0,
        tie_word_embeddings=False,
        **MORE_SETTINGS.get(tiny.architecture, ({}, {}))[1],
    )
    weights, gemma = {}, tiny.architecture == "gemma3"
    parts = PARTS | GEMMA_NORMS if gemma else PARTS
    tensors = {name: trials.decode(form, data) for name, (form, data) in tiny.data().items()}
    for name in [name for name in tensors if name.endswith(".scale")]:
        matrices = name.removesuffix("scale") + "weight"
        tensors[matrices] = tensors[matrices] * tensors.pop(name).reshape(*tensors[matrices].shape[:-2], 1, 1)
    for name, values in tensors.items():
        *block, part, suffix = name.split(".")
        if suffix.endswith("_scale"):
            continue
        if tiny.architecture == "llama" and part in ("attn_q", "attn_k"):  # from neighbouring pairs to halves
            values = values.reshape(-1, tiny.head_size // 2, 2, trials.WIDTH).swapaxes(1, 2).reshape(values.shape)
        if gemma and values.ndim == 1:
            values = values - 1
        path = f"model.layers.{block[1]}.{parts[part]}" if block else parts[part]
        weights[path if values.ndim == 3 else f"{path}.weight"] = torch.tensor(values)
    for path in [path for path in weights if path.endswith("experts.gate_proj")]:
        halves = [weights.pop(path), weights.pop(path.replace("gate_", "up_"))]
        weights[path.replace("gate_", "gate_up_")] = torch.cat(halves, 1)
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, **eager)
    model.load_state_dict(weights)
    return model.eval()


class RoundedActivations(torch.overrides.TorchFunctionMode):
    """Rounds the input of each linear layer but a router to 8 bits, as weights in `form` make kerncast do."""

    def __init__(self, form: str) -> None:
        super().__init__()
        self.block = form not in trials.FLOAT_PATTERNS and (256 if trials.block_size(form)[0] == 256 else 32)

    def __torch_function__(
        self, function: Callable, _: object, arguments: tuple = (), more: dict | None = None
    ) -> object:
        if self.block and function is torch.nn.functional.linear and len(arguments[1]) != trials.EXPERTS:
            runs = arguments[0].reshape(-1, self.block)
            step = runs.abs().amax(1, keepdim=True) / 127
            arguments = (((runs / step).round() * step).reshape(arguments[0].shape), *arguments[1:])
        return function(*arguments, **more or {})


def record(
    name: str, checkpoint: Checkpoint, model: torch.nn.Module, form: str, sizes: list[int], **more: object
) -> None:
    tokens = torch.tensor([trials.tokens(0, sum(sizes))])
    exact = model(tokens).logits[0].numpy()
    with RoundedActivations(form):
        errors = np.abs(model(tokens, cache=HalfCache(config=model.config)).logits[0].numpy() - exact).max(1)
    # A row that rounding tips over to another expert must not widen the tolerance.
    error = errors[errors < 3 * np.median(errors)].max() if name.startswith("experts") else errors.max()
    steps = [
        {"start": start, "rows": rows, "last_logits": trials.shortest(exact[start + rows - 1])}
        for start, rows in trials.one_after_another(sizes)
    ]
    path, oracle = trials.ROOT / f"kernels/trials/{name}.trial.json", f"transformers {transformers.__version__} in FP32"
    checkpoint.write_trial(path, oracle, "portable", float(f"{2 * error:.2g}"), steps, **more)
    print(f"{name}: a tolerance of {2 * error:.2g} on logits that spread by {exact.std():.2g}")


def clear_of_ties(model: torch.nn.Module) -> list[int]:
    """Steps whose last rows choose their experts by a margin that rounding cannot overturn."""
    scores = []
    with model.model.layers[0].mlp.gate.register_forward_hook(lambda _, __, result: scores.append(result[0])):
        model(torch.tensor([trials.tokens(0, 64)]))
    ranked = scores[0].sort(descending=True).values
    clear = ranked[:, 1] - ranked[:, 2] > 0.2
    return next([rows, 1, 3] for rows in range(11, 60) if clear[[rows - 1, rows, rows + 3]].all())


def record_gguf(name: str, architecture: str, form: str) -> None:
    more = MORE_SETTINGS.get(architecture, ({}, {}))[0]
    tiny = Tiny(
        architecture,
        lambda part: "f32" if part.endswith("_inp") else form,
        2 if name in LONG else 1,
        more_settings=more,
    )
    model = network(tiny)
    sizes = clear_of_ties(model) if architecture == "qwen3moe" else LONG_STEPS if name in LONG else SHORT_STEPS
    record(name, tiny, model, form, sizes)


def record_splits() -> None:
    """Each KV head's queries fill a record of quantized activations, and two ranks cannot share three evenly."""
    wide = Tiny("qwen3", lambda _: "q8_0", heads=12, kv_heads=3)
    record("split_tensor", wide, network(wide), "q8_0", SHORT_STEPS, split="tensor", ranks=2)
    deep = Tiny("llama", lambda _: "q8_0", layers=3)
    record("split_layers", deep, network(deep), "q8_0", SHORT_STEPS, split="layers", ranks=3)


def family(name: str, changes: dict, small: tuple[str, ...] = ()) -> tuple[Folder, torch.nn.Module]:
    def weight(tensor: str, shape: torch.Size) -> torch.Tensor:
        pattern = trials.pattern_of(trials.bf16_pattern(tensor, list(shape), small))
        return torch.tensor(trials.decode("bf16", trials.blocks(tensor, "bf16", pattern, list(shape))))

    config = json.loads((DATA / "tiny.json").read_text())[name] | changes
    config |= {key: trials.VOCABULARY for key in config if key.startswith("vocab_size")}
    model, shapes = tiny_model(config, weight)
    return Folder(config, shapes, small=small), model


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for each in FORMATS:
        record_gguf(each, LONG.get(each, "llama"), each)
        record_gguf(f"experts_{each}", "qwen3moe", each)
    record_gguf("gemma3_q8_0", "gemma3", "q8_0")
    record_splits()
    for each in FAMILIES:
        record(each, *family(each, {}), "bf16", LONG_STEPS)
