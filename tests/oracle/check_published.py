"""Check that published settings load: each folder with a config.json goes through `kerncast explain`.

    python tests/oracle/check_published.py FOLDER...

No weights are needed. transformers names the tensors, which become a sparse file of zeros. Any tokenizer_config.json is
tried with a small tokenizer. Needs torch, transformers and a release build; KERNCAST names another.
"""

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

ROOT = Path(__file__).resolve().parents[2]
KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
TOKENIZER = ROOT / "crates/text/tests/data/chatml/tokenizer.json"


def shapes(settings: dict) -> dict[str, list[int]]:
    with tempfile.TemporaryDirectory() as scratch:
        # transformers lacks Nanbeige, which has Llama's tensors.
        known = settings | {"model_type": "llama"} if settings["model_type"] == "nanbeige" else settings
        Path(scratch, "config.json").write_text(json.dumps(known | {"auto_map": {}}))
        config = transformers.AutoConfig.from_pretrained(scratch)
    kind = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSpeechSeq2Seq
    elif "vision_config" in settings:
        kind = transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        model = kind.from_config(config)
    tied = model.all_tied_weights_keys
    return {name: list(tensor.shape) for name, tensor in model.state_dict().items() if name not in tied}


def write_sparse(path: Path, tensors: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, shape in tensors.items():
        start, end = end, end + 2 * torch.Size(shape).numel()
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)


def refusal(folder: Path, settings: dict, copy: Path) -> str:
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors*"))
    write_sparse(copy / "model.safetensors", shapes(settings))
    shutil.copy(TOKENIZER, copy)
    for path in copy.glob("tokenizer_config.json"):  # its added tokens belong to another vocabulary
        path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": {}}))
    has_processor = any(copy.glob("*processor_config.json"))
    commands = [
        ["explain", copy, *([] if has_processor else ["--image-tokens", "0"])],
        ["tokenize", copy, "--file", TOKENIZER],
    ]
    for words in commands:
        run = subprocess.run([KERNCAST, *words], capture_output=True, text=True)
        if run.returncode:
            return run.stderr.strip() or f"exit {run.returncode}"
        if refused := [line for line in run.stdout.splitlines() if line.startswith("images   refused")]:
            return refused[0]
    return ""


def main() -> None:
    transformers.logging.set_verbosity_error()
    tried, passed = Counter(), Counter()
    for folder in map(Path, sys.argv[1:] or sys.exit(__doc__)):
        settings = json.loads((folder / "config.json").read_text())
        with tempfile.TemporaryDirectory() as scratch:
            reason = refusal(folder, settings, Path(scratch, "model"))
        tried[settings["model_type"]] += 1
        passed[settings["model_type"]] += not reason
        if reason:
            print(f"{folder}: {reason}", flush=True)
    print(", ".join(f"{kind} {passed[kind]} of {count}" for kind, count in sorted(tried.items())))
    sys.exit(passed != tried)


if __name__ == "__main__":
    main()
