"""Record FP32 transformers on tiny draft heads: Qwen3.5's for multi-token prediction, and Gemma 4's assistant.

Needs what record_portable_trials.py does. A tolerance is twice the largest error that an FP16 cache causes in
transformers itself.
"""

import copy
import json

import torch
import transformers
import trials
from record_models import DATA, HalfCache, noise, tiny_model, weight
from record_portable_trials import LONG_STEPS, family
from transformers.modeling_layers import MtpLayer

ORACLE = f"transformers {transformers.__version__} in FP32"
# How many tokens the head is led along.
DEPTH = 3
# Its parts in transformers, and in published checkpoints.
MTP_NAMES = {
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "post_norm": "norm",
    "mtp_block": "layers.0",
}
ASSISTED_LENGTH = 200


def mtp_layer(model: torch.nn.Module, checkpoint: trials.Folder) -> MtpLayer:
    """Adds its tensors to the checkpoint."""
    config = copy.deepcopy(model.config)
    config.layer_types = ["full_attention"] * config.num_hidden_layers
    layer = MtpLayer(config, type(model.model.layers[0]), type(model.model.norm), 0).eval()
    names = {}
    for name, tensor in layer.state_dict().items():
        part, _, rest = name.partition(".")
        names[name] = f"mtp.{MTP_NAMES[part]}.{rest}"
        checkpoint.shapes[names[name]] = list(tensor.shape)
    data = checkpoint.data()
    layer.load_state_dict({name: torch.tensor(trials.decode(*data[stored])) for name, stored in names.items()})
    return layer


def mtp_logits(
    model: torch.nn.Module, layer: MtpLayer, tokens: torch.Tensor, length: int, halves: bool
) -> torch.Tensor:
    """After `length` tokens, and then each of the next. As in llama.cpp, the first token has a hidden row of zeros."""
    cache = HalfCache(config=model.config) if halves else None
    hidden = model.model(tokens[:, :length], cache=cache).last_hidden_state
    rows = [model.lm_head(hidden[0, -1])]
    hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], 1)
    for end in range(length + 1, length + DEPTH + 1):
        embeddings = model.model.embed_tokens(tokens[:, :end])
        positions = torch.arange(end)[None]
        rotations = model.model.rotary_emb(embeddings, positions[None].expand(3, -1, -1))
        mask = torch.full((1, 1, end, end), -torch.inf).triu(1)
        made = layer(embeddings, hidden, rotations, mask, positions, HalfCache() if halves else None)[:, -1:]
        hidden = torch.cat([hidden, made], 1)
        rows.append(model.lm_head(made[0, 0]))
    return torch.stack(rows)


def record_mtp() -> None:
    checkpoint, model = family("qwen3_5", {})
    layer = mtp_layer(model, checkpoint)
    tokens = torch.tensor([trials.tokens(0, sum(LONG_STEPS) + DEPTH)])
    steps = []
    error = 0.0
    for start, rows in trials.one_after_another(LONG_STEPS):
        exact, rounded = (mtp_logits(model, layer, tokens, start + rows, halves) for halves in [False, True])
        error = max(error, float((exact - rounded).abs().max()))
        last, *ahead = (trials.shortest(row.numpy()) for row in exact)
        steps.append({"start": start, "rows": rows, "last_logits": last, "head_logits": ahead})
    path = trials.ROOT / "kernels/trials/qwen3_5_mtp.trial.json"
    checkpoint.write_trial(path, ORACLE, "portable", float(f"{2 * error:.2g}"), steps, kv="i16")
    print(f"MTP: a tolerance of {2 * error:.2g} on logits that spread by {exact.std():.2g}")


def assistant_logits(model: torch.nn.Module, assistant: torch.nn.Module, halves: bool) -> torch.Tensor:
    """As in transformers' own assisted decoding: every row has one position, and reads the model's last caches."""
    tokens = torch.tensor(noise("tokens", ASSISTED_LENGTH + DEPTH) + 128)[None]
    cache = (HalfCache if halves else transformers.DynamicCache)(config=model.config)
    model.model(tokens[:, : ASSISTED_LENGTH - 1], cache=cache)
    made = model.model(tokens[:, ASSISTED_LENGTH - 1 : ASSISTED_LENGTH], cache=cache, return_shared_kv_states=True)
    hidden = made.last_hidden_state
    rows = []
    for index in range(ASSISTED_LENGTH, ASSISTED_LENGTH + DEPTH):
        joined = torch.cat([model.get_input_embeddings()(tokens[:, index : index + 1]), hidden], -1)
        position = torch.tensor([[ASSISTED_LENGTH]])
        result = assistant(inputs_embeds=joined, position_ids=position, shared_kv_states=made.shared_kv_states)
        hidden = result.last_hidden_state
        rows.append(result.logits[0, 0])
    return torch.stack(rows)


def record_assistant() -> None:
    configs = json.loads((DATA / "tiny.json").read_text())
    model, _ = tiny_model(configs["gemma4"], weight)
    assistant, shapes = tiny_model(json.loads((DATA / "assistant.json").read_text()), weight)
    exact, rounded = (assistant_logits(model, assistant, halves) for halves in [False, True])
    tolerance = float(f"{2 * (exact - rounded).abs().max():.2g}")
    recorded = {"oracle": ORACLE, "tensors": shapes, "length": ASSISTED_LENGTH, "tolerance": tolerance}
    recorded["logits"] = [trials.shortest(row.numpy()) for row in exact]
    (DATA / "assistant.recorded.json").write_text(json.dumps(recorded) + "\n")
    print(f"assistant: a tolerance of {tolerance} on logits that spread by {exact.std():.2g}")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    record_mtp()
    record_assistant()
