"""Print the image table of docs/performance.md: SmolVLM's seconds from a PNG file to the first token.

    python benchmarks/vision.py [--rounds 3]

kerncast is timed through HTTP with no prefix cache, and transformers from opening the file. Loading is not timed.
Needs torch, torchvision, transformers and a release build.
"""

import argparse
import base64
import json
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

ROOT = Path(__file__).resolve().parent.parent
MODEL, QUESTION, THREADS = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image in detail.", 2
PICTURE = ROOT / "tests/data/images/chart.png"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ours(url: str) -> None:
    image = {"url": "data:image/png;base64," + base64.b64encode(PICTURE.read_bytes()).decode()}
    content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    urllib.request.urlopen(f"{url}/v1/chat/completions", json.dumps(body).encode()).close()


def peer(precision: str) -> Callable[[], object]:
    processor, dtype = AutoProcessor.from_pretrained(MODEL), torch.bfloat16 if precision == "BF16" else torch.float32
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype)
    if precision == "8 bits":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    return lambda: model.generate(
        **processor(text=text, images=[Image.open(PICTURE)], return_tensors="pt"), max_new_tokens=1
    )


def row(precision: str, quant: str, rounds: int) -> str:
    command = [ROOT / "target/release/kerncast", "serve", MODEL, "--quant", quant, "--port", "0", "--prefix-cache", "0"]
    theirs = peer(precision)
    with subprocess.Popen([*command, "--threads", str(THREADS)], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            times = [(seconds(lambda: ours(url)), seconds(theirs)) for _ in range(rounds)]
        finally:
            server.terminate()
    own, other = map(statistics.median, zip(*times, strict=True))
    return f"| {precision} | {own:.1f} s | {other:.1f} s | **{own / other:.2f}** |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(THREADS)
    print("| Weights | kerncast | transformers | Share of its time |\n|---|--:|--:|--:|")
    for precision, quant in [("BF16", "bf16"), ("FP32", "f32"), ("8 bits", "q8_0")]:
        print(row(precision, quant, rounds), flush=True)


if __name__ == "__main__":
    main()
