"""Record sentence-transformers on the tiny models of tests/data/embedders.json, three real ones, and their trials.

Needs torch, transformers 5.27.1, sentence-transformers 6.3.0, gguf and blake3. The tiny weights are those of
record_models.py, and tests/e2e/embeddings.rs lays the same folders out.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
import trials
from record_models import DATA, weight
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

TOKENIZERS = trials.ROOT / "crates/text/tests/data"
REAL_EMBEDDERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
REAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Each text's length, and where its second type of token starts.
TRIAL_TEXTS = [(5, 5), (130, 40), (1, 1), (23, 9)]
Maker = Callable[[str, torch.Size], torch.Tensor]


def write_files(folder: Path, files: dict) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def write_weights(file: Path, shapes: dict, make: Maker) -> None:
    save_file({name: make(name, torch.Size(shape)) for name, shape in shapes.items()}, file, {"format": "pt"})


def write_model(folder: Path, config: dict, make: Maker) -> dict:
    """Gives the shapes of its tensors."""
    write_files(folder, {"config.json": config})
    getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(
        folder
    )
    shapes = {name: list(tensor.shape) for name, tensor in sorted(load_file(folder / "model.safetensors").items())}
    write_weights(folder / "model.safetensors", shapes, make)
    write_files(folder, {"config.json": config})
    return shapes


def lay_out(folder: Path, model: dict) -> dict:
    shutil.copytree(TOKENIZERS / model["tokenizer"], folder, dirs_exist_ok=True)
    if "post_processor" in model:
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        write_files(folder, {"tokenizer.json": tokenizer | {"post_processor": model["post_processor"]}})
    shapes = write_model(folder, model["config"], weight)
    write_files(folder, model.get("files", {}))
    for file, own in model.get("weights", {}).items():
        write_weights(folder / file, own, weight)
    return shapes


def results(name: str, is_reranker: bool, inputs: dict, prompt_name: str | None = None) -> list:
    how = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
    if is_reranker:
        pairs = [(inputs["query"], text) for text in inputs["texts"]]
        return [trials.shortest(score[None]) for score in CrossEncoder(name, **how).predict(pairs, batch_size=1)]
    vectors = SentenceTransformer(name, **how).encode(inputs["texts"], prompt_name=prompt_name, batch_size=1)
    return [trials.shortest(vector) for vector in vectors]


def record_tiny(model: dict, inputs: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        shapes = lay_out(Path(folder), model)
        return {"tensors": shapes, "results": results(folder, "reranks" in model, inputs, model.get("prompt_name"))}


def record_trial(name: str, config: dict) -> None:
    """The tolerance is twice transformers' distance of FP32 from FP64, and at least 32 units in the last place."""

    def hashed(tensor: str, shape: torch.Size) -> torch.Tensor:
        pattern = trials.pattern_of(trials.bf16_pattern(tensor, list(shape), (".bias",)))
        return torch.tensor(trials.decode("bf16", trials.blocks(tensor, "bf16", pattern, list(shape))))

    config = config | {"vocab_size": trials.VOCABULARY}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = trials.Folder(config, write_model(Path(folder), config, hashed), small=(".bias",))
        models = [
            transformers.AutoModel.from_pretrained(folder, dtype=dtype) for dtype in (torch.float32, torch.float64)
        ]
    texts, tolerance = [], 0.0
    for index, (length, second) in enumerate(TRIAL_TEXTS):
        tokens = torch.tensor((trials.hashed(f"text {index}", length) % trials.VOCABULARY).tolist())[None]
        types = (torch.arange(length) >= second).long()[None]
        single, double = [model(tokens, token_type_ids=types).last_hidden_state[0].mean(0) for model in models]
        tolerance = max(tolerance, 2 * float((single - double).abs().max()), float(double.abs().max()) / 2**18)
        texts.append({"length": length, "second_type_from": second, "vector": trials.shortest(single.numpy())})
    oracle = f"transformers {transformers.__version__} in FP32"
    head = checkpoint.trial_head(oracle, "portable", tolerance=float(f"{tolerance:.2g}"))
    lines = ",\n".join(json.dumps(text) for text in texts)
    (trials.ROOT / f"kernels/trials/{name}.trial.json").write_text(f'{head}"texts": [\n{lines}\n]\n}}\n')


def main() -> None:
    torch.set_grad_enabled(False)
    stated = json.loads((DATA / "embedders.json").read_text())
    record_trial("bert", stated["models"]["bert_mean"]["config"])
    recorded = {name: record_tiny(model, stated) for name, model in stated["models"].items()}
    real = stated | {"texts": [*stated["texts"], (DATA / "prose.txt").read_text().replace("\n", " ")]}
    recorded |= {
        name: {"results": results(name, name == REAL_RERANKER, real)} for name in [*REAL_EMBEDDERS, REAL_RERANKER]
    }
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in recorded.items()]
    (DATA / "embedders.recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
