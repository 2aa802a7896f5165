"""Dump the intermediate values of FP32 transformers, for `kerncast xray MODEL --against FILE --tolerance 0.01`.

MODEL is a folder or a hub name. Compare with the safetensors: a GGUF file may order the rows of Q and K differently.
"""

import re
from functools import partial
from pathlib import Path

import dumps
import numpy as np
import torch
from transformers import AutoModelForCausalLM, DynamicCache, PreTrainedModel

# A module's result, by its path in a layer. A norm after the attention is named apart: see `checkpoint`.
RESULTS = {
    "": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "post_feedforward_layernorm": "post_ffw_norm",
}
ARGUMENTS = {"attn_output": "attention", "ffn_down": "mul"}
OUTSIDE_LAYERS = {"model.embed_tokens": "embeddings", "model.norm": "head.output_norm", "lm_head": "head.logits"}


def checkpoint(path: str, norms_follow_blocks: bool) -> str | None:
    match = re.fullmatch(r"model\.layers\.(\d+)\.?(.*)", path)
    if not match or match[2] not in RESULTS:
        return OUTSIDE_LAYERS.get(path)
    after_attention = norms_follow_blocks and match[2] == "post_attention_layernorm"
    return f"layer.{match[1]}.{'post_attention_norm' if after_attention else RESULTS[match[2]]}"


@torch.no_grad()
def dump(model: PreTrainedModel, steps: list[list[int]], output: Path) -> None:
    snapshots: list[dict[str, np.ndarray]] = []

    def record(name: str, _: torch.nn.Module, arguments: tuple, result: torch.Tensor) -> None:
        snapshots[-1][name] = result[0].numpy().copy()
        section, _, own = name.rpartition(".")
        if own in ARGUMENTS:
            snapshots[-1][f"{section}.{ARGUMENTS[own]}"] = arguments[0][0].numpy().copy()

    modules = dict(model.named_modules())
    for path, module in modules.items():
        if name := checkpoint(path, "model.layers.0.post_feedforward_layernorm" in modules):
            module.register_forward_hook(partial(record, name))
    cache = DynamicCache()
    for tokens in steps:
        snapshots.append({})
        model(torch.tensor([tokens]), cache=cache)
    dumps.save(output, steps, snapshots)


if __name__ == "__main__":
    source, steps, output = dumps.arguments(__doc__)
    dump(AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), steps, output)
