"""Use the audio endpoints through the official client: openai_audio.py URL FILE

Standard input is a JSON list of what `transcribe --language de` gives for the file as text, SRT, VTT and JSON.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import openai
from openai.types.audio import TranscriptionVerbose, TranslationVerbose

client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="none", max_retries=0)
ASK = {"model": "whisper-1", "file": Path(sys.argv[2]), "language": "de"}
TEXT, SRT, VTT, WHOLE = json.load(sys.stdin)
transcribe = client.audio.transcriptions.create


def refused(reason: str, call: Callable[..., object], **fields: object) -> None:
    try:
        call(**fields)
    except openai.BadRequestError as error:
        assert reason in error.message, error.message
    else:
        raise AssertionError(f"not refused: {reason}")


assert transcribe(**ASK).text + "\n" == TEXT
assert [transcribe(**ASK, response_format=name) for name in ["text", "srt", "vtt"]] == [TEXT, SRT, VTT]
verbose = transcribe(**ASK, response_format="verbose_json", timestamp_granularities=["segment"])
assert verbose.to_dict() == json.loads(WHOLE) and verbose.segments[0].end > 0
timed = transcribe(**ASK, response_format="verbose_json", timestamp_granularities=["word", "segment"])
assert timed.segments == verbose.segments and timed.words[-1].end > 0
TranscriptionVerbose.model_validate(timed.to_dict(), strict=True)
translated = client.audio.translations.create(model="whisper-1", file=ASK["file"], response_format="verbose_json")
assert translated.to_dict()["task"] == "translate"
# The client itself does not check for the fields that the schema requires.
TranscriptionVerbose.model_validate(verbose.to_dict(), strict=True)
TranslationVerbose.model_validate(translated.to_dict(), strict=True)
assert transcribe(**ASK | {"language": "auto"}).text == transcribe(**ASK | {"language": openai.omit}).text

refused("no WAV", transcribe, **ASK | {"file": ("empty.wav", b"RIFF")})
refused("none of the languages", transcribe, **ASK | {"language": "xx"})
refused("need the response_format verbose_json", transcribe, **ASK, timestamp_granularities=["word"])
refused("include", transcribe, **ASK, include=["logprobs"])
refused("temperature", transcribe, **ASK, temperature=9)
refused("audio/transcriptions", client.completions.create, model="whisper-1", prompt="Hi")
