"""Check that llama.cpp answers about an image from the pairs that `convert` makes of the tiny checkpoints.

    python tests/oracle/offer_pairs.py LLAMA_MTMD_CLI

Needs what record_encoder_trials.py does, and a release build.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from record_encoder_trials import build, pictures
from record_models import DATA

ROOT = DATA.parents[1]
# The tiny tokenizer lacks the marks that llama.cpp puts between the views of Idefics3.
OFFERED = ["qwen3_vl", "gemma4_vision"]


def is_accepted(program: str, entry: dict, folder: Path) -> bool:
    build(entry, folder)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (folder / name).write_bytes((ROOT / "crates/text/tests/data/chatml" / name).read_bytes())
    model, image = folder / "tiny.gguf", folder / "noise.png"
    pictures(entry)[0].save(image)
    subprocess.run([ROOT / "target/release/kerncast", "convert", folder, "--quant", "f32", "-o", model], check=True)
    files = ["-m", model, "--mmproj", folder / "mmproj-tiny.gguf", "--image", image]
    options = ["-p", "Hi", "-n", "8", "-c", "16384", "-t", "2", "--chat-template", "chatml", "--no-warmup"]
    result = subprocess.run([program, *files, *options], capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        print(result.stderr[-1500:])
    return not result.returncode


if __name__ == "__main__":
    peer, accepted = sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__), {}
    for each in OFFERED:
        with tempfile.TemporaryDirectory() as scratch:
            accepted[each] = is_accepted(peer, json.loads((DATA / "encoders.json").read_text())[each], Path(scratch))
        print(each, "is accepted" if accepted[each] else "is refused", flush=True)
    sys.exit(not all(accepted.values()))
