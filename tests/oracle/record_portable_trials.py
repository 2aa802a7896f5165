"""Record FP32 transformers on one trial for each weight format, whose blocks the gguf package decodes.

Needs torch, transformers 5.27.1, gguf and blake3. A trial's tolerance is twice the largest error that an FP16 cache
and 8-bit activations cause in transformers itself.
"""

import numpy as np
import torch
import transformers
import trials
from record_models import HalfCache
from trials import Tiny

FORMATS = ["f32", "f16", "bf16", *trials.HALVES]
# These also stand for attention and the cache, so they have two layers and cross a chunk of 128 tokens.
LONG = {"f16": "qwen3", "q4_k": "llama"}
PARTS = {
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
        tiny.architecture,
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
    )
    weights = {}
    for name, (form, data) in tiny.data().items():
        *block, part, _ = name.split(".")
        values = trials.decode(form, data)
        if tiny.architecture == "llama" and part in ("attn_q", "attn_k"):  # from neighbouring pairs to halves
            values = values.reshape(-1, tiny.head_size // 2, 2, trials.WIDTH).swapaxes(1, 2).reshape(values.shape)
        weights[f"{f'model.layers.{block[1]}.' if block else ''}{PARTS[part]}.weight"] = torch.tensor(values)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    model.load_state_dict(weights)
    return model.eval()


def round_activations(model: torch.nn.Module, block: int) -> None:
    def rounded(_: torch.nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
        runs = arguments[0].reshape(-1, block)
        step = runs.abs().amax(1, keepdim=True) / 127
        return ((runs / step).round() * step).reshape(arguments[0].shape)

    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(rounded)


def record(form: str) -> None:
    tiny = Tiny(LONG.get(form, "llama"), lambda _: form, layers=2 if form in LONG else 1)
    sizes = [125, 1, 6, 13] if form in LONG else [11, 1, 3]
    model, tokens = network(tiny), torch.tensor([trials.tokens(0, sum(sizes))])
    exact = model(tokens).logits[0].numpy()
    if form in trials.HALVES:
        round_activations(model, 256 if form.endswith(("_k", "_xs")) else 32)
    error = np.abs(model(tokens, cache=HalfCache()).logits[0].numpy() - exact).max()
    steps = [
        {"start": start, "rows": rows, "last_logits": trials.shortest(exact[start + rows - 1])}
        for start, rows in trials.one_after_another(sizes)
    ]
    path, oracle = trials.ROOT / f"kernels/trials/{form}.trial.json", f"transformers {transformers.__version__} in FP32"
    tiny.write_trial(path, oracle, "portable", float(f"{2 * error:.2g}"), steps)
    print(f"{form}: a tolerance of {2 * error:.2g} on logits that spread by {exact.std():.2g}")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for each in FORMATS:
        record(each)
