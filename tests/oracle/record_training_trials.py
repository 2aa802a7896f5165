"""Record PyTorch, transformers and PEFT on the trials of training, as crates/conformance/src/lesson.rs reads them.

    python tests/oracle/record_training_trials.py [NAME...]

Needs torch, transformers 5.27.1, peft, gguf and blake3. PyTorch takes each example alone, so the trials also show
that packed examples do not see each other.
"""

import copy
import json
import sys
import tempfile

import numpy as np
import peft
import torch
import transformers
import trials
from record_portable_trials import MORE_SETTINGS, family, network
from safetensors.torch import load_file
from trials import Checkpoint, Tiny

STEPS = 200
BUCKETS = 32
# At higher rates these models learn the batches by heart, their losses spike, and PyTorch parts from itself in FP64.
RATES = {"learning_rate": 4e-4, "weight_decay": 0.1, "most_norm": 1.0}
# The first has more trained tokens than one piece of logits holds, and both windows and blocks of keys to skip.
BATCHES = [[[170, 9, 151], [23, 2]], *([[20 + turn, 9, 14], [11]] for turn in range(7))]
SMALL_BATCHES = [[[21, 9], [7]], [[5, 12]], [[17], [3, 4]]]
LORA = {"rank": 4, "alpha": 8.0, "targets": []}
# Norms that count as 1 + w. With the usual w, attention is so sharp that PyTorch parts from itself here too.
ADDED_TO_ONE = ("q_norm.weight", "k_norm.weight", "layernorm.weight", "model.norm.weight")
# Gemma 4 does not scale its scores, to the same effect.
UNSCALED_QUERIES = ("q_norm.weight",)
# A trial's name, its config in tests/data/tiny.json, changes to that, and any vectors that lie near zero.
FAMILIES = {
    "llama": ("llama_odd", {}),
    "nanbeige": ("nanbeige", {}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3_yarn", {}),
    "gemma3": ("gemma3", {"final_logit_softcapping": 3.0}, ADDED_TO_ONE),
    "qwen3_5": ("qwen3_5", {"rms_norm_eps": 1e-3}, ADDED_TO_ONE),
    "nemotron_h": ("nemotron_h", {}),
    "gpt2": ("gpt2", {}),
    "qwen3_moe": ("qwen3_moe_mixed", {}),
    "gemma4": ("gemma4", {}, UNSCALED_QUERIES),
    "gemma4_experts": ("gemma4_experts", {}, UNSCALED_QUERIES),
    "gemma2": ("gemma2", {}, ADDED_TO_ONE),
    "lfm2_moe": ("lfm2_moe", {}, ("expert_bias",)),
    "qwen3_5_moe": ("qwen3_5_moe", {"rms_norm_eps": 1e-3}, ADDED_TO_ONE),
}
MIXED_FORMATS = {"attn_v": "q6_k", "attn_k": "q8_0", "ffn_up": "iq4_xs", "ffn_down": "q5_1"}
EXPERT_FORMATS = {"ffn_gate_inp": "f32", "ffn_up_exps": "bf16", "ffn_down_exps": "q6_k"}


def mean_loss(model: torch.nn.Module, turn: int, passes: list[list[int]]) -> torch.Tensor:
    losses = []
    for number, lengths in enumerate(passes):
        for index, length in enumerate(lengths):
            tokens = torch.tensor(trials.hashed(f"example {turn} {number} {index}", length) % trials.VOCABULARY).long()
            logits = model(tokens[None, :-1], use_cache=False).logits[0]
            losses.append(
                torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")[torch.arange(1, length) % 5 > 0]
            )
    return torch.cat(losses).mean()


def sketch(name: str, gradient: torch.Tensor) -> list:
    values, hashes = gradient.double().numpy().ravel(), trials.hashed(f"sketch {name}", gradient.numel())
    buckets = np.bincount(hashes % BUCKETS, np.where(hashes < 128, values, -values), BUCKETS)
    return [float(f"{np.linalg.norm(values):.4g}"), [float(f"{bucket:.7g}") for bucket in buckets]]


def autocast_tolerance(model: torch.nn.Module, trained: dict, passes: list[list[int]]) -> float:
    """Twice the largest share of its norm by which BF16 autocast moves a gradient."""
    exact = torch.autograd.grad(mean_loss(model, 0, passes), list(trained.values()))
    with torch.autocast("cpu", torch.bfloat16):
        loss = mean_loss(model, 0, passes)
    pairs = zip(exact, torch.autograd.grad(loss, list(trained.values())), strict=True)
    return float(f"{2 * max((theirs - ours).norm() / ours.norm() for ours, theirs in pairs):.2g}")


def stored_gradients(model: transformers.PreTrainedModel) -> dict[str, torch.Tensor]:
    """Under the names and in the shapes of the checkpoint's tensors, as transformers saves them. Buffers have none."""
    twin = copy.deepcopy(model)
    for own, original in zip(twin.parameters(), model.parameters(), strict=True):
        own.data = torch.full_like(original, torch.nan) if original.grad is None else original.grad.clone()
    for buffer in twin.buffers():
        buffer.fill_(torch.nan)
    with tempfile.TemporaryDirectory() as folder:
        twin.save_pretrained(folder)
        saved = load_file(f"{folder}/model.safetensors")
        return {name: each.clone() for name, each in sorted(saved.items()) if not each.isnan().all()}


def record(
    name: str,
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    batches: list,
    lora: dict | None,
    numerics: str = "portable",
    steps: int = STEPS,
) -> None:
    if lora:
        targets = lora["targets"] or "all-linear"
        config = peft.LoraConfig(r=lora["rank"], lora_alpha=lora["alpha"], target_modules=targets)
        model = peft.get_peft_model(model, config).eval()
    trained = {key.replace(".default", ""): each for key, each in model.named_parameters() if each.requires_grad}
    if lora:
        for key, each in trained.items():
            each.data = torch.tensor((trials.hashed(key, each.numel()) - 127.5) / 2048).float().reshape(each.shape)
    groups = [
        {"params": [each for each in trained.values() if (each.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in [(True, RATES["weight_decay"]), (False, 0)]
    ]
    optimizer, losses = torch.optim.AdamW(groups, lr=RATES["learning_rate"]), []
    more = {} if numerics == "portable" else {"gradient_tolerance": autocast_tolerance(model, trained, batches[0])}
    for step in range(steps):
        loss = mean_loss(model, step % len(batches), batches[step % len(batches)])
        loss.backward()
        if step == 0:
            found = {key: each.grad for key, each in trained.items()} if lora else stored_gradients(model)
            gradients = {key: sketch(key, gradient) for key, gradient in found.items()}
        torch.nn.utils.clip_grad_norm_(trained.values(), RATES["most_norm"])
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(f"{loss.item():.7g}"))
    oracle = f"transformers {transformers.__version__} on PyTorch {torch.__version__} in FP32"
    training = {"lora": lora, **RATES, "batches": batches, "gradients": gradients, **more, "losses": losses}
    text = checkpoint.trial_head(oracle, numerics) + f'"training": {json.dumps(training)}\n}}\n'
    (trials.ROOT / f"kernels/trials/{name}.trial.json").write_text(text)
    print(f"{name}: the loss goes from {losses[0]} to {losses[-1]}")


def quantized(architecture: str, formats: dict[str, str]) -> tuple[Tiny, torch.nn.Module]:
    more = MORE_SETTINGS.get(architecture, ({}, {}))[0]
    tiny = Tiny(architecture, lambda name: formats.get(name.split(".")[-1], "q4_k"), more_settings=more)
    return tiny, network(tiny)


def adapting(*targets: str) -> dict:
    return LORA | {"targets": list(targets)}


# Each gives a checkpoint, its model, the batches and any adapter.
TRIALS = {name: lambda own=own: (*family(*own), BATCHES, None) for name, own in FAMILIES.items()} | {
    "lora": lambda: (*family("gpt2", {}), BATCHES, LORA),
    "lora_quantized": lambda: (*quantized("llama", MIXED_FORMATS), SMALL_BATCHES, LORA),
    "lora_experts": lambda: (*quantized("qwen3moe", EXPERT_FORMATS), SMALL_BATCHES, adapting("q_proj", "o_proj")),
    "lora_gpt_oss": lambda: (
        *family("gpt_oss", {"swiglu_limit": 1.0}),
        BATCHES,
        adapting("q_proj", "k_proj", "v_proj"),
    ),
    "lora_deepseek": lambda: (
        *family("deepseek_v3", {}, ("correction_bias",)),
        BATCHES,
        adapting("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"),
    ),
    "lora_gemma4": lambda: (
        *family(*FAMILIES["gemma4"]),
        BATCHES,
        adapting("k_proj", "up_proj", "per_layer_input_gate"),
    ),
}

if __name__ == "__main__":
    for each in sys.argv[1:] or TRIALS:
        record(f"train_{each}", *TRIALS[each]())
