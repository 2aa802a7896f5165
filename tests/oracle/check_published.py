"""Check that published settings load: each folder with a config.json goes through `kerncast explain`.

    python tests/oracle/check_published.py [--llama-cpp SOURCE] FOLDER...

No weights are needed. transformers names the tensors, which become a sparse file of zeros. Any tokenizer_config.json is
tried with a small tokenizer. With --llama-cpp, its converter names the tensors and settings of a GGUF file of zeros
too. A folder's gguf.json, the metadata of a published file, replaces those settings; it may leave out lists, which logs
cut short. Its mtp.json has the shapes of the tensors for multi-token prediction, which transformers lacks. An embedding
model needs its files from sentence-transformers. Needs torch, transformers and a release build; KERNCAST names another.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
import transformers
from their_converter import ROOT, use_llama_cpp, without_vocabulary
from transformers.core_model_loading import revert_weight_conversion

KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
TOKENIZER = ROOT / "crates/text/tests/data/chatml/tokenizer.json"


def read(path: Path, default: dict | list) -> dict | list:
    return json.loads(path.read_text()) if path.exists() else default


def modules(folder: Path, kind: str) -> list[Path]:
    """The folders of the sentence-transformers modules of a class."""
    listed = read(folder / "modules.json", [])
    return [folder / module["path"] for module in listed if module["type"].endswith(f".{kind}")]


def shapes(settings: dict, *, pools: bool) -> dict[str, list[int]]:
    with tempfile.TemporaryDirectory() as scratch:
        # transformers lacks Nanbeige, which has Llama's tensors.
        known = settings | {"model_type": "llama"} if settings["model_type"] == "nanbeige" else settings
        # Its class for Nomic Embed refuses the null of older files.
        Path(scratch, "config.json").write_text(json.dumps(known | {"auto_map": {}, "pad_token_id": 0}))
        config = transformers.AutoConfig.from_pretrained(scratch)
    kind = transformers.AutoModelForCausalLM
    if settings["architectures"][0].endswith("ForSequenceClassification"):
        kind = transformers.AutoModelForSequenceClassification
    elif pools or settings["architectures"][0].endswith(("BertModel", "RobertaModel")):
        kind = transformers.AutoModel
    elif config.is_encoder_decoder:
        kind = transformers.AutoModelForSpeechSeq2Seq
    elif "vision_config" in settings:
        kind = transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        model = kind.from_config(config)
    tied = model.all_tied_weights_keys
    tensors = {name: tensor for name, tensor in model.state_dict().items() if name not in tied}
    return {name: list(tensor.shape) for name, tensor in revert_weight_conversion(model, tensors).items()}


def write_sparse(path: Path, tensors: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, shape in tensors.items():
        start, end = end, end + 2 * torch.Size(shape).numel()
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)


def write_sparse_gguf(folder: Path, settings: dict, path: Path) -> None:
    import gguf

    plain = {key: value for key, value in settings.items() if key != "quantization_config"}
    (folder / "config.json").write_text(json.dumps(plain))
    converter = without_vocabulary(folder, plain, path, "MOSTLY_F16", eager=False)
    converter.prepare_tensors()
    converter.prepare_metadata(vocab_only=False)
    writer = converter.gguf_writer
    published = read(folder / "gguf.json", {})
    metadata = writer.kv_data[0]
    for key, own in list(metadata.items()):
        if published and key.startswith(f"{writer.arch}.") and own.type != gguf.GGUFValueType.ARRAY:
            del metadata[key]
    for key, value in published.items():
        if not key.startswith("tokenizer."):
            metadata[key] = gguf.GGUFValue(value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        end = writer.ggml_pad(path.stat().st_size, writer.data_alignment)
        for name, tensor in writer.tensors[0].items():
            if name.startswith("rope_"):  # these are settings, and cannot be zeros
                file.seek(end)
                tensor.tensor.tofile(file)
            end += writer.ggml_pad(tensor.nbytes, writer.data_alignment)
        file.truncate(end)


def first_refusal(commands: list[list]) -> str:
    for words in commands:
        run = subprocess.run([KERNCAST, *words], capture_output=True, text=True)
        if run.returncode:
            return run.stderr.strip() or f"exit {run.returncode}"
        if refused := [line for line in run.stdout.splitlines() if line.startswith("images   refused")]:
            return refused[0]
    return ""


def refusal(folder: Path, settings: dict, copy: Path, *, as_gguf_too: bool) -> str:
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors*"))
    tensors = shapes(settings, pools=bool(modules(copy, "Pooling")))
    write_sparse(copy / "model.safetensors", tensors | read(copy / "mtp.json", {}))
    for module in modules(copy, "Dense"):
        dense = json.loads((module / "config.json").read_text())
        bias = {"linear.bias": [dense["out_features"]]} if dense["bias"] else {}
        matrix = {"linear.weight": [dense["out_features"], dense["in_features"]]}
        write_sparse(module / "model.safetensors", matrix | bias)
    shutil.copy(TOKENIZER, copy)
    for path in copy.glob("tokenizer_config.json"):  # its added tokens belong to another vocabulary
        path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": {}}))
    has_processor = any(copy.glob("*processor_config.json"))
    commands = [
        ["explain", copy, *([] if has_processor else ["--image-tokens", "0"])],
        ["tokenize", copy, "--file", TOKENIZER],
    ]
    if (reason := first_refusal(commands)) or not as_gguf_too:
        return reason
    write_sparse_gguf(copy, settings, copy.with_suffix(".gguf"))
    return first_refusal([["explain", copy.with_suffix(".gguf")]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--llama-cpp", type=Path, metavar="SOURCE")
    args = parser.parse_args()
    if args.llama_cpp:
        use_llama_cpp(args.llama_cpp)
    transformers.logging.set_verbosity_error()
    tried, passed = Counter(), Counter()
    for folder in args.folders:
        settings = json.loads((folder / "config.json").read_text())
        with tempfile.TemporaryDirectory() as scratch:
            reason = refusal(folder, settings, Path(scratch, "model"), as_gguf_too=bool(args.llama_cpp))
        tried[settings["model_type"]] += 1
        passed[settings["model_type"]] += not reason
        if reason:
            print(f"{folder}: {reason}", flush=True)
    print(", ".join(f"{kind} {passed[kind]} of {count}" for kind, count in sorted(tried.items())))
    sys.exit(passed != tried)


if __name__ == "__main__":
    main()
