"""Record what Whisper in FP32 transformers makes of the clips in tests/data/speech. Needs soundfile too.

With a file of 16 kHz samples, it records nothing, and compares `kerncast transcribe` on that file instead.
"""

import json
import subprocess
import sys
from pathlib import Path

import soundfile
from record_models import DATA
from transformers import WhisperForConditionalGeneration, WhisperProcessor

CASES = [("ferry.flac", "transcribe", False), ("ferry.flac", "transcribe", True), ("german.flac", "translate", False)]


def hear(name: str, file: Path, task: str, timestamps: bool) -> dict:
    processor, model = WhisperProcessor.from_pretrained(name), WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(soundfile.read(file)[0], sampling_rate=16000, return_tensors="pt").input_features
    result = model.generate(features, task=task, return_timestamps=timestamps, return_segments=True)
    tokens = [token for token in result["sequences"][0].tolist() if token < model.generation_config.eos_token_id]
    return {
        "language": processor.decode(model.detect_language(features)).strip("<|>"),
        "text": processor.decode(tokens),
        "tokens": tokens,
        "ends": [round(float(segment["end"]), 2) for segment in result["segments"][0]],
    }


def time_words(name: str, file: Path) -> list[list]:
    """Each word, with the end of its last token that is no punctuation."""
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
    inputs = processor(soundfile.read(file)[0], sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
    result = model.generate(**inputs, return_timestamps=True, return_token_timestamps=True, return_segments=True)
    words: list[list] = []
    for segment in result["segments"][0]:
        for token, end in zip(segment["tokens"].tolist(), segment["token_timestamps"].tolist(), strict=True):
            piece = processor.decode([token], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            if piece.startswith(" "):
                words.append(["", 0])
            if piece and token < model.generation_config.eos_token_id:
                words[-1][0] += piece.strip()
                words[-1][1] = round(end, 2) if any(map(str.isalnum, piece)) else words[-1][1]
    return words


def compare(file: Path) -> None:
    for name in ["openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small"]:
        command = [DATA.parent.parent / "target/release/kerncast", "transcribe", name, file]
        text, timed = (subprocess.check_output([*command, "-f", kind], text=True) for kind in ["text", "json"])
        tokens = [token for segment in json.loads(timed)["segments"] for token in segment["tokens"]]
        same = [
            text.strip() == hear(name, file, "transcribe", False)["text"].strip(),
            tokens == hear(name, file, "transcribe", True)["tokens"],
        ]
        print(f"{name}: the same without and with timestamps: {same}")


def record() -> None:
    recorded = {
        name: [
            {"file": file, "task": task, "timestamps": timestamps}
            | hear(name, DATA / "speech" / file, task, timestamps)
            for file, task, timestamps in CASES
        ]
        for name in ["openai/whisper-tiny", "openai/whisper-base"]
    }
    lines = [
        f"{json.dumps(name)}: [\n" + ",\n".join(map(json.dumps, cases)) + "\n]" for name, cases in recorded.items()
    ]
    (DATA / "speech/recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    words = {name: time_words(name, DATA / "speech/ferry.flac") for name in recorded}
    (DATA / "speech/words.json").write_text(json.dumps(words) + "\n")


if __name__ == "__main__":
    compare(Path(sys.argv[1])) if sys.argv[1:] else record()
