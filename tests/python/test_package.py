"""The package on real models, with nothing on PATH. The command, with the system's compiler, is what it must equal."""

import json
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import kerncast
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What is the capital of France?"
WITH_SYSTEM_COMPILER = os.environ | {"CC": "cc -Wall -Wextra -Werror"}
KERNCAST = [sys.executable, "-m", "kerncast"]


def command(*arguments: object) -> str:
    return subprocess.check_output(
        [*KERNCAST, *map(str, arguments)], env=WITH_SYSTEM_COMPILER, stdin=subprocess.DEVNULL, text=True
    )


@pytest.fixture(scope="module", autouse=True)
def empty_path() -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        yield


@pytest.fixture(scope="module", autouse=True)
def ctrl_c_is_heard() -> None:
    """A shell starts a job in the background with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def model() -> kerncast.Model:
    return kerncast.load(CHAT)


def test_answers_are_the_commands(model: kerncast.Model) -> None:
    assert "Paris" in model.chat(QUESTION, temperature=0)
    pieces = list(model.stream(QUESTION, seed=7, temperature=0.9, max_tokens=20))
    assert len(pieces) > 3
    assert "".join(pieces) + "\n" == command("run", CHAT, "-p", QUESTION, "--seed", 7, "--temp", 0.9, "-n", 20)
    assert model.complete("1, 2, 3,", temperature=0, stop=" 6") == " 4, 5,"


def test_a_stream_says_why_it_ended(model: kerncast.Model) -> None:
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    stream = model.stream(chat, max_tokens=3, temperature=0)
    assert "".join(stream) and (stream.finish_reason, stream.tokens) == ("length", 3)
    assert list(stream) == []


def test_logits_have_the_bits_of_the_system_compilers_build(model: kerncast.Model, tmp_path: Path) -> None:
    tokens = model.tokenize("It was a bright cold day in April, and the clocks were striking thirteen.")
    assert model.detokenize(tokens).startswith("It was a bright")
    (tmp_path / "tokens.json").write_text(json.dumps(tokens))
    command("logits", CHAT, "--tokens", tmp_path / "tokens.json", "-o", tmp_path / "logits.npy", "--batch", 5)
    logits = model.logits(np.array(tokens))
    assert logits.shape == (len(tokens), 49152)
    assert logits.tobytes() == np.load(tmp_path / "logits.npy").tobytes()


def test_cc_overrides_the_compiler_that_comes_along(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CC", "/no/cc")
    with pytest.raises(kerncast.BuildError, match="/no/cc"):
        kerncast.load(CHAT)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda _: kerncast.load("/no/such/model"), kerncast.NotFoundError, "/no/such/model"),
        (lambda _: kerncast.load(CHAT, quant="q9"), kerncast.ModelError, "no quantization"),
        (lambda _: kerncast.load(CHAT, thread=2), TypeError, "'thread'"),
        (lambda model: model.chat("Hi", temp=0), TypeError, "'temp'"),
        (lambda model: model.chat("Hi", top_p=2), ValueError, "out of range"),
        (lambda model: model.chat("Hi", think=True), kerncast.InputError, "no switch for thinking"),
        (lambda model: model.chat([{"content": "Hi"}]), kerncast.InputError, "message 1: it has no role"),
        (lambda model: model.logits([49152]), kerncast.InputError, "outside the vocabulary"),
        (lambda model: model.logits([1] * 9000), kerncast.ContextFullError, "9000 tokens"),
        (lambda _: kerncast.train(CHAT, "data", "out", lora=0), kerncast.InputError, "--lora"),
    ],
)
def test_errors_are_exceptions(model: kerncast.Model, call: Callable, error: type, text: str) -> None:
    with pytest.raises(error, match=text):
        call(model)


def test_ctrl_c_stops_a_call_that_holds_no_gil(model: kerncast.Model) -> None:
    """The timer's thread can only run if the call has let go of the GIL."""
    for call in [lambda: model.complete("1, 2, 3, " * 800, temperature=0), lambda: model.logits([5] * 8000)]:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            call()
    assert "Paris" in model.chat(QUESTION, temperature=0)


def test_embeddings_and_scores() -> None:
    embedder = kerncast.load_embedder(EMBEDDER)
    texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Bond yields fell."]
    vectors = embedder.embed(texts)
    expected = [json.loads(line) for line in command("embed", EMBEDDER, *texts).splitlines()]
    assert vectors.tobytes() == np.array(expected, np.float32).tobytes()
    assert embedder.embed(texts[1]).tobytes() == vectors[1].tobytes()
    assert embedder.embed([]).shape == (0, 384)
    with pytest.raises(kerncast.InputError, match="no reranker"):
        embedder.rerank("cats", texts)
    scores = kerncast.load_embedder("cross-encoder/ms-marco-MiniLM-L6-v2").rerank("What did bonds do?", texts)
    assert scores.shape == (3,) and scores.argmax() == 2


def test_transcription() -> None:
    whisper = kerncast.load("openai/whisper-tiny")
    recording = ROOT / "tests/data/speech/ferry.flac"
    assert whisper.transcribe(recording) + "\n" == command("transcribe", "openai/whisper-tiny", recording)
    assert json.loads(whisper.transcribe(np.zeros(2 * whisper.sample_rate), format="json"))["duration"] == 2
    with pytest.raises(kerncast.InputError, match="one channel of floats"):
        whisper.transcribe(np.zeros(100, np.int16))


def test_training_saves_on_ctrl_c_and_resumes_to_the_commands_bytes(tmp_path: Path) -> None:
    data = ROOT / "examples/lighthouse.jsonl"
    options = {"lora": 2, "lora_targets": ["q_proj", "v_proj"], "steps": 3, "context": 96, "recompute": False}

    def interrupt_once_started() -> None:
        while not (tmp_path / "ours/training.json").exists():
            threading.Event().wait(0.005)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_started, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        kerncast.train(CHAT, data, tmp_path / "ours", **options)
    ours = kerncast.train(CHAT, data, tmp_path / "ours", resume=True, **options)
    flags = ["--lora", 2, "--lora-targets", "q_proj,v_proj", "--steps", 3, "--context", 96, "--recompute", "off"]
    command("train", CHAT, "--data", data, "-o", tmp_path / "theirs", *flags)
    assert (ours / "adapter_model.safetensors").read_bytes() == (
        tmp_path / "theirs/adapter_model.safetensors"
    ).read_bytes()


def test_the_commands_server_follows_a_grammar_in_a_child_process() -> None:
    with subprocess.Popen([*KERNCAST, "serve", CHAT, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("Listening on")).split()[-1]
            body = json.dumps({"prompt": QUESTION, "grammar": 'root ::= "Lyon"'}).encode()
            request = urllib.request.Request(f"{address}/v1/completions", body, {"Content-Type": "application/json"})
            assert json.load(urllib.request.urlopen(request))["choices"][0]["text"] == "Lyon"
        finally:
            server.terminate()
