"""Print the speech tables of docs/performance.md: errors beside transformers, and speed beside faster-whisper.

    python benchmarks/speech.py FOLDER [--only speed|errors] [--rounds 5]

Two Piper voices read tests/data/prose.txt into five minutes of speech, which FOLDER keeps along with the model that
CTranslate2 converts. Decoding is greedy everywhere. Loading a model or a file is not timed.
Needs torch, transformers, faster-whisper, piper-tts, jiwer, scipy and a release build.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path

import jiwer
import numpy as np
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

ROOT = Path(__file__).resolve().parent.parent
KERNCAST = ROOT / "target/release/kerncast"
VOICES, VOICE_RATE, RATE, SECONDS, THREADS = ["ljspeech", "john"], 22050, 16000, 300, 2


def read(path: Path) -> np.ndarray:
    return wavfile.read(path)[1]


def synthesize(folder: Path) -> None:
    sentences, said, parts = re.split(r"(?<=[.?!])\s+", (ROOT / "tests/data/prose.txt").read_text().strip()), [], []
    for name in VOICES * 2:
        stem = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
        voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in ["", ".json"]))
        for sentence in sentences:
            if sum(map(len, parts)) < SECONDS * VOICE_RATE:
                parts += [chunk.audio_float_array for chunk in voice.synthesize(sentence)] + [np.zeros(VOICE_RATE // 5)]
                said.append(sentence)
    (folder / "said.txt").write_text(" ".join(said))
    wavfile.write(folder / "speech.wav", RATE, resample_poly(np.concatenate(parts), RATE, VOICE_RATE).astype("f4"))


def ours(model: str, audio: Path, *options: str) -> tuple[str, float]:
    command = [KERNCAST, "transcribe", model, audio, "--stats", "--threads", str(THREADS), *options]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, float(result.stderr.split()[-2])


def error_rate(folder: Path, text: str) -> float:
    normalise = WhisperProcessor.from_pretrained("openai/whisper-tiny").tokenizer.normalize
    return 100 * jiwer.wer(normalise((folder / "said.txt").read_text()), normalise(text))


def errors(folder: Path) -> None:
    audio = folder / "speech.wav"
    print("| Model | transformers | kerncast | at 8 bits |\n|---|--:|--:|--:|")
    for size in ["tiny", "base", "small"]:
        name = f"openai/whisper-{size}"
        processor, model = WhisperProcessor.from_pretrained(name), WhisperForConditionalGeneration.from_pretrained(name)
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        inputs = processor(read(audio), sampling_rate=RATE, return_tensors="pt", **whole)
        theirs = processor.decode(model.generate(**inputs, return_timestamps=True)[0], skip_special_tokens=True)
        texts = [theirs, ours(name, audio)[0], ours(name, audio, "--quant", "q8_0")[0]]
        print(f"| {size} | " + " | ".join(f"{error_rate(folder, text):.1f}%" for text in texts) + " |", flush=True)


def speed(folder: Path, rounds: int) -> None:
    name, converted = "openai/whisper-base", folder / "base-int8"
    if not converted.exists():
        TransformersConverter(name, copy_files=["tokenizer.json"]).convert(str(converted), quantization="int8")
    peer = WhisperModel(str(converted), device="cpu", compute_type="int8", cpu_threads=THREADS)
    wavfile.write(folder / "short.wav", RATE, read(folder / "speech.wav")[: 10 * RATE])

    def theirs(samples: np.ndarray) -> float:
        started = time.perf_counter()
        same_work = {"beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
        list(peer.transcribe(samples, language="en", **same_work)[0])
        return time.perf_counter() - started

    print("| Recording | kerncast | faster-whisper | Ratio |\n|---|--:|--:|--:|")
    for audio in [folder / "short.wav", folder / "speech.wav"]:
        samples, options = read(audio), ["--quant", "q8_0", "--language", "en", "--format", "srt"]
        times = [(ours(name, audio, *options)[1], theirs(samples)) for _ in range(rounds)]
        own, other = map(statistics.median, zip(*times, strict=True))
        print(f"| {len(samples) / RATE:.0f} s | {own:.2f} s | {other:.2f} s | **{other / own:.2f}** |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["speed", "errors"])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(THREADS)
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (args.folder / "speech.wav").exists():
        synthesize(args.folder)
    if args.only != "errors":
        speed(args.folder, args.rounds)
    if args.only != "speed":
        errors(args.folder)


if __name__ == "__main__":
    main()
