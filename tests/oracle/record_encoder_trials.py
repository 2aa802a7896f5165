"""Record FP32 transformers, with its own processors, on the trials of models that take images or speech.

    python tests/oracle/record_encoder_trials.py [NAME...]

Needs what record_portable_trials.py does, and pillow. A tolerance is twice the largest error that rounding keys and
values to FP16 causes in transformers itself.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
import trials
from PIL import Image
from record_models import DATA, HalfCache
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoFeatureExtractor, AutoImageProcessor, EncoderDecoderCache, PreTrainedModel

IMAGE_TOKEN = 300
# Those of the others are made for the tests alone.
CITED_BY_MAPS = ["idefics3", "qwen3_vl", "gemma4_vision", "whisper"]
# Clamps lie between 0.5 and 2, on their own side of zero.
PATTERNS = {"_min": "bf16_negative", "_max": "bf16_norm"}
# The input that marks the rows of images, where it has not the usual name.
TOKEN_TYPES = {"idefics3": None, "gemma3": "token_type_ids"}


@dataclass
class Encoded(trials.Folder):
    """An entry of encoders.json: `config`, the other files, `images` or `samples`, and the rows of its `steps`."""

    entry: dict

    def tensors(self) -> dict[str, tuple[str, str, list[int]]]:
        return {
            name: ("bf16", PATTERNS.get(name[-4:], trials.bf16_pattern(name, shape)), shape)
            for name, shape in self.shapes.items()
        }

    def more_fields(self) -> dict[str, object]:
        return {key: self.entry[key] for key in ["side_files", "images", "samples"] if key in self.entry}


def build(entry: dict, folder: Path) -> tuple[Encoded, PreTrainedModel]:
    """Leaves the checkpoint in the folder."""
    kind = transformers.AutoModelForSpeechSeq2Seq if "samples" in entry else transformers.AutoModelForImageTextToText
    files, weights = entry["side_files"] | {"config.json": entry["config"]}, folder / "model.safetensors"
    (folder / "config.json").write_text(json.dumps(entry["config"]))
    kind.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    shapes = {name: list(tensor.shape) for name, tensor in sorted(load_file(weights).items())}
    checkpoint = Encoded(entry["config"], {name: shape or [1] for name, shape in shapes.items()}, entry)
    tensors = {name: trials.decode(*data).reshape(shapes[name]) for name, data in checkpoint.data().items()}
    save_file({name: torch.tensor(values) for name, values in tensors.items()}, weights, {"format": "pt"})
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings))
    return checkpoint, kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def pictures(entry: dict) -> list[Image.Image]:
    return [
        Image.fromarray(trials.hashed(f"image {index}", 3 * width * height).reshape(height, width, 3))
        for index, (_, width, height) in enumerate(entry["images"])
    ]


def rows_of_image(model: PreTrainedModel, inputs: dict) -> int:
    features = model.get_image_features(**inputs).pooler_output
    return sum(part.shape[:-1].numel() for part in features)


def processed(folder: Path, images: list[Image.Image]) -> dict:
    inputs = AutoImageProcessor.from_pretrained(folder, backend="pil")(images=[images], return_tensors="pt")
    return {key: value for key, value in inputs.items() if key not in ("num_soft_tokens_per_image", "num_crops")}


def image_inputs(entry: dict, model: PreTrainedModel, folder: Path, tokens: torch.Tensor) -> dict:
    for (start, _, _), picture in zip(entry["images"], pictures(entry), strict=True):
        rows = rows_of_image(model, processed(folder, [picture]))
        tokens[0, start : start + rows] = IMAGE_TOKEN
        print(f"  an image from token {start} to {start + rows}")
    name = TOKEN_TYPES.get(model.config.model_type, "mm_token_type_ids")
    kinds = {name: (tokens == IMAGE_TOKEN).int()} if name else {}
    return processed(folder, pictures(entry)) | kinds | {"input_ids": tokens}


def speech_inputs(entry: dict, folder: Path, tokens: torch.Tensor) -> dict:
    samples = trials.hashed("samples", entry["samples"]) / 128 - 1
    features = AutoFeatureExtractor.from_pretrained(folder)(samples, sampling_rate=16000, return_tensors="pt")
    return {"input_features": features["input_features"], "decoder_input_ids": tokens}


def record(name: str, entry: dict, folder: Path) -> None:
    checkpoint, model = build(entry, folder)
    tokens = torch.tensor([trials.tokens(0, sum(entry["steps"]))])
    if "samples" in entry:
        inputs, cache = speech_inputs(entry, folder, tokens), EncoderDecoderCache(HalfCache(), HalfCache())
    else:
        inputs, cache = image_inputs(entry, model, folder, tokens), HalfCache(config=model.config)
    exact = model(**inputs).logits[0]
    error = float((model(**inputs, cache=cache).logits[0] - exact).abs().max())
    steps = [
        {"start": start, "rows": rows, "last_logits": trials.shortest(exact[start + rows - 1].numpy())}
        for start, rows in trials.one_after_another(entry["steps"])
    ]
    path = (trials.ROOT / "kernels/trials" if name in CITED_BY_MAPS else DATA / "encoders") / f"{name}.trial.json"
    oracle = f"transformers {transformers.__version__} in FP32"
    checkpoint.write_trial(path, oracle, "portable", float(f"{2 * error:.2g}"), steps)
    print(f"{name}: a tolerance of {2 * error:.2g} on logits that spread by {exact.std():.2g}")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    entries = json.loads((DATA / "encoders.json").read_text())
    for each in sys.argv[1:] or entries:
        with tempfile.TemporaryDirectory() as scratch:
            record(each, entries[each], Path(scratch))
