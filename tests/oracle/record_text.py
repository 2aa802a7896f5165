#!/usr/bin/env python3
"""Write the tiny tokenizers of crates/text/tests/data and record what transformers makes of them.

Needs transformers. Run it from anywhere, with no arguments.
"""

import json
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers import AutoTokenizer, PreTrainedTokenizerBase

Json = dict[str, Any]

DATA = Path(__file__).resolve().parents[2] / "crates/text/tests/data"
DATE = "2024-03-05T07:08:09"

# Each piece is two earlier ones joined. Those with digits, apostrophes or newlines tell pre-tokenizers apart.
PIECES = [
    *["  ", " t", "he", " a", "in", "er", "re", "on", " the", "st", "an", "ll", "en", "or", " w", " s", "is", "    "],
    *["us", "user", "as", "sis", "ant", "tant", "sy", "syst", "em", "system", "He", "Hell", "Hello", " wor", "ld"],
    *[" world", "ing", "nd", " and", " is", "it", "12", "123", "34", " 1", "00", "'s", "'S", "\n\n", ".\n", "(a", "<|"],
    "|>",
]

TEXTS = [
    "",
    " ",
    "Hello world",
    " Hello  world    and     the rest  ",
    "1234567 12 100.00 ½²³ ٣٤ Ⅻ",
    "it's IT'S we'll (a) end.\n\n\tnext\r\n",
    "caf\u00e9 cafe\u0301 Привет 你好 こんにちは नमस्ते مرحبا",
    "🦀 👩‍👩‍👧 🇳🇴 \ufffd",
    "\x00\x01\x1b[0m\x7f\x85\xa0\u2028\u3000\ufeff",
    "<|im_start|>user\nHello<|im_end|> <think> <|im_end",
    "<s>Hello</s> world <s> [INST]Hello[/INST]<0x41>",
    "in " * 40,
]

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
BRACKETS = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ message.content | trim + eos_token }}"
    "{% else %}[INST]{{ message.content | trim }}[/INST]{% endif %}"
    "{% endfor %}"
)

CHATS = [
    [("user", "Hello world")],
    [("system", " Be brief. "), ("user", "Is 1 < 2 > [0]? 🦀"), ("assistant", "<think>a</think> Yes"), ("user", "")],
]

VALUE = {"z": [1, -2.5, 1e-7, 1e22, None, True], "a": {"é<'&>": 'x\n"🦀\x7f\x01'}, "none": [], "empty": {}}
TEMPLATES = {
    "blocks are trimmed": (
        "{% for m in messages %}\n  {% if m.content %}\n  {{ m.role }}\n  {% endif %}\n{% endfor %}\n.\n"
    ),
    "CRLF": "{% for m in messages %}\r\n{{ m.role + '\r\n' }}\r\n{% endfor %}\r\nend\r\n",
    "slices": (
        "{% for m in messages[::-1] %}{{ m.role[::-1] }} {{ m.role[1:-1] }} {% endfor %}{{ messages[1:] | length }}"
    ),
    "string methods": (
        "{% set s = messages[2].content %}{{ s.startswith('<think>') }} {{ s.endswith(('a', 's')) }} "
        "{{ s.split('</think>')[-1].lstrip() }} {{ s.strip('<s').upper() }} {{ s.replace('think', 't') }} "
        "{{ s.rsplit('k', 1) }} {{ s.partition('a') }} {{ s.rpartition('?') }} {{ s.index('a') }} "
        "{{ s.removeprefix('<think>').removesuffix('es') }} {{ '{}-{}'.format(1, 'b') }}"
    ),
    "maps and loops": (
        "{% set ns = namespace(n=0) %}{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}"
        "{% for key, _ in m.items() %}{{ key }}{% endfor %}{{ m.get('name', loop.previtem.role) }}"
        "{% set ns.n = ns.n + 1 %}{% if ns.n == 2 %}{% break %}{% endif %}{% endfor %}"
    ),
    "printing": "{{ true }} {{ none }} {{ missing }} {{ 4 / 2 }} {{ [1, 'a', none, false] }} {{ messages[0] }}",
    "type tests": (
        "{% for x in [none, 'a', [], {}, 1] %}{{ x is iterable }} {{ x is sequence }} {{ x is mapping }};{% endfor %}"
    ),
    "tojson": "{{ value | tojson }} {{ '<' + messages[1].content | tojson }}",
    "tojson with an indent": (
        "{{ value | tojson(indent=2) }}{{ [1] | tojson(indent=0) }}{{ [1] | tojson(indent='--') }}"
    ),
    "tojson with options": (
        "{{ value | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'), indent=none) }}"
    ),
    "indent": (
        "{% for s in ['a\\n', 'a\\n\\nb\\r\\n c\\n\\n', '', '\\n', 'a\\rb'] %}"
        "{{ s | indent }}|{{ s | indent(2, true) }}|"
        "{{ s | indent('> ', blank=true) }}|{{ s | indent(width=1, first=true, blank=true) }}|{% endfor %}"
    ),
    "generation": (
        "{% for m in messages %}\n  {% generation %}\n{{ loop.index }}{% endgeneration %}\n"
        " {%- generation -%} generation {%-endgeneration%}{% endfor %}"
    ),
    "strftime_now": "{{ strftime_now('%d %b %Y, %A %B %-d, %H:%M:%S %y-%m %j %I%p') }}",
    "variables": (
        "{{ bos_token }}{{ eos_token }}{{ unk_token is defined }} {{ tools }} {{ documents }} {{ value.z[0] + 1 }}"
    ),
    "raise_exception": (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn, please') }}{% endif %}"
    ),
}


def bpe(alphabet: list[str], pieces: list[str], *, every_cut: bool, **options: object) -> models.BPE:
    tokens = list(alphabet)
    merges: list[tuple[str, str]] = []
    for piece in pieces:
        known = alphabet + pieces if every_cut else tokens
        cuts = [(piece[:at], piece[at:]) for at in range(len(piece) - 1, 0, -1)]
        cuts = [cut for cut in cuts if cut[0] in known and cut[1] in known]
        merges += cuts if every_cut else [cuts[0]]
        tokens.append(piece)
    return models.BPE({token: index for index, token in enumerate(tokens)}, merges, **options)


def byte_level() -> tuple[Tokenizer, Json]:
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = [piece.replace(" ", "Ġ").replace("\n", "Ċ") for piece in PIECES]
    tokenizer = Tokenizer(bpe(controls + sorted(pre_tokenizers.ByteLevel.alphabet()), pieces, every_cut=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ["<think>", "</think>"]])
    return tokenizer, {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": CHATML}


def sentencepiece() -> tuple[Tokenizer, Json]:
    controls = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    pieces = [piece.replace(" ", "▁") for piece in PIECES if "\n" not in piece]
    alphabet = controls + [f"<0x{byte:02X}>" for byte in range(256)] + sorted(set("".join(pieces) + "é你[]/"))
    tokenizer = Tokenizer(bpe(alphabet, pieces, every_cut=True, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(controls)
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "chat_template": BRACKETS}


def split_digits(digits: str) -> Json:
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, to_bytes(use_regex=False)]}


def to_bytes(*, use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


def splits_of(name: str) -> Json:
    """The patterns that GGUF knows by this name, and then each digit alone."""
    table = json.loads((DATA / "../../src/gguf/pre_tokenizers.json").read_text())
    patterns = next(entry["splits"] for entry in table if name in entry["names"])[:-1]
    steps = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False} for each in patterns
    ]
    digits = {"type": "Digits", "individual_digits": True}
    return {"type": "Sequence", "pretokenizers": [*steps, digits, to_bytes(use_regex=False)]}


def variants() -> list[tuple[str, str, Json]]:
    """A fixture, the pre-tokenizer's name in GGUF, and the changes to tokenizer.json by JSON pointer."""
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    no_prefix = {
        "/normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "/decoder/decoders/3": {"type": "Fuse"},
    }
    return [
        ("chatml", "smollm", {}),
        ("chatml", "gpt-2", {"/pre_tokenizer": to_bytes(use_regex=True)}),
        ("chatml", "llama-bpe", {"/pre_tokenizer": split_digits(r"\p{N}{1,3}"), "/model/ignore_merges": True}),
        ("chatml", "qwen2", {"/pre_tokenizer": split_digits(r"\p{N}"), "/normalizer": {"type": "NFC"}}),
        ("chatml", "deepseek-llm", {"/pre_tokenizer": splits_of("deepseek-llm")}),
        ("chatml", "deepseek-coder", {"/pre_tokenizer": splits_of("deepseek-coder")}),
        ("chatml", "command-r", {"/normalizer": {"type": "NFC"}}),
        ("sentencepiece", "default", {}),
        ("sentencepiece", "default", {"/normalizer": None, "/pre_tokenizer": metaspace}),
        ("sentencepiece", "default", no_prefix),
    ]


def folder_only_variants() -> list[tuple[str, Json]]:
    """Options of tokenizer.json that the variants above leave out, most of which GGUF cannot state."""
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    return [
        ("chatml", {"/added_tokens/3/lstrip": True, "/added_tokens/3/rstrip": True}),
        ("chatml", {"/pre_tokenizer": to_bytes(use_regex=True) | {"add_prefix_space": True}}),
        ("chatml", {"/model/merges": [], "/model/ignore_merges": True}),
        ("sentencepiece", {"/added_tokens/3/normalized": True, "/added_tokens/4/single_word": True}),
        ("sentencepiece", {"/model/byte_fallback": False}),
        ("sentencepiece", {"/normalizer": {"type": "Lowercase"}, "/pre_tokenizer": metaspace}),
    ]


def load(fixture: str, changes: Json) -> PreTrainedTokenizerBase:
    description = json.loads((DATA / fixture / "tokenizer.json").read_text(encoding="utf-8"))
    for pointer, value in changes.items():
        *parents, last = [int(part) if part.isdigit() else part for part in pointer.split("/")[1:]]
        node = description
        for part in parents:
            node = node[part]
        node[last] = value
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps(description))
        Path(folder, "tokenizer_config.json").write_bytes((DATA / fixture / "tokenizer_config.json").read_bytes())
        return AutoTokenizer.from_pretrained(folder)


def messages(chat: list[tuple[str, str]]) -> list[Json]:
    return [{"role": role, "content": content} for role, content in chat]


def record_variant(fixture: str, gguf_name: str, changes: Json) -> Json:
    tokenizer = load(fixture, changes)
    ids = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS]
    return {
        "fixture": fixture,
        "gguf_name": gguf_name,
        "changes": changes,
        "ids": ids,
        "decoded": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
        "prompt_ids": tokenizer.encode("Hello world"),
        "chat_ids": [
            tokenizer.apply_chat_template(messages(chat), add_generation_prompt=True, return_dict=False)
            for chat in CHATS
        ],
    }


def record_template(tokenizer: PreTrainedTokenizerBase, name: str, source: str) -> Json:
    case = {"name": name, "source": source}
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromisoformat(DATE)
        try:
            case["text"] = tokenizer.apply_chat_template(
                messages(CHATS[-1]), chat_template=source, add_generation_prompt=True, tokenize=False, value=VALUE
            )
        except TemplateError as error:
            case["error"] = str(error)
    return case


def write_by_rows(path: Path, document: Json) -> None:
    """One line for each entry, or for each item of a list: short, and still readable in a diff."""

    def entry(value: object) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
        return json.dumps(value)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(f'  "{key}": {entry(value)}' for key, value in document.items()) + "\n}\n")


def main() -> None:
    for fixture, (tokenizer, settings) in {"chatml": byte_level(), "sentencepiece": sentencepiece()}.items():
        write_by_rows(DATA / fixture / "tokenizer.json", json.loads(tokenizer.to_str()))
        write_by_rows(
            DATA / fixture / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
        )
    chatml = load("chatml", {})
    recorded = {
        "texts": TEXTS,
        "chats": CHATS,
        "variants": [record_variant(*variant) for variant in variants()],
        "folder_only_variants": [record_variant(fixture, "", changes) for fixture, changes in folder_only_variants()],
        "date": DATE,
        "variables": {"value": VALUE},
        "templates": [record_template(chatml, name, source) for name, source in TEMPLATES.items()],
    }
    write_by_rows(DATA / "recorded.json", recorded)


if __name__ == "__main__":
    main()
