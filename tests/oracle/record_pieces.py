"""Write the tiny WordPiece and Unigram tokenizers of crates/text/tests/data, and record `tokenizers` on them.

Needs tokenizers, sentencepiece and protobuf.
"""

import io
import json
import string
import tempfile

import sentencepiece
from record_text import DATA, PIECES, TEXTS, write_by_rows
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

MORE_TEXTS = [
    "UNaffable, İstanbul's ǅ ß Ａｂ ﬁn 한국어 a\u2581b ##ing [SEP] [MASK]x <mask> <unk>",
    "a" * 100 + " " + "a" * 101,
    "Ａ\u0301 e\u0301\u0323 \u00ad\u200b aaa aaaaa  \u2581 \u2581\u2581the ",
]
RULES = {
    "Ａ": "A",
    "ｂ": "b",
    "ﬁ": "fi",
    "e\u0301": "\u00e9",
    "\t": " ",
    "\n": " ",
    "\u3000": " ",
    "\x01": "",
    "½": "1/2",
}
LETTERS = string.ascii_lowercase + string.digits + "éHI你и\u1112\u1161"
WORDS = sorted({piece.strip() for piece in PIECES if piece.strip().isalnum()} - set(LETTERS) | {"aa", "un"})


def word_piece() -> tuple[Tokenizer, dict]:
    named = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[MASK]",
    }
    pieces = [*LETTERS, *WORDS]
    tokens = [*named.values(), *".,'#!?()<>", *pieces, *["##" + piece for piece in pieces]]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(named.values()))
    return tokenizer, named | {
        "do_lower_case": True,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }


def character_map() -> bytes:
    """Only SentencePiece's trainer builds one."""
    with tempfile.NamedTemporaryFile("w") as rules:
        for rule in RULES.items():
            print(*[" ".join(f"{ord(character):X}" for character in side) for side in rule], sep="\t", file=rules)
        rules.flush()
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]), model_writer=model, model_type="char", normalization_rule_tsv=rules.name
        )
    return sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).normalizer_spec.precompiled_charsmap


def unigram() -> tuple[Tokenizer, dict]:
    named = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    pieces = ["\u2581", *LETTERS, *"A.,'/", *WORDS, *["\u2581" + word for word in WORDS]]
    scored = [(piece, -3 - index * 7 % 11 / 4) for index, piece in enumerate(pieces)]
    tokenizer = Tokenizer(models.Unigram([(token, 0.0) for token in named.values()] + scored, unk_id=3))
    tokenizer.normalizer = normalizers.Precompiled(character_map())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(list(named.values()))
    return tokenizer, named | {"sep_token": "</s>"}


def variant(fixture: str, **steps: object) -> dict:
    tokenizer = Tokenizer.from_file(str(DATA / fixture / "tokenizer.json"))
    for stage, step in steps.items():
        setattr(tokenizer, stage, step)
    changes = {stage: json.loads(tokenizer.to_str())[stage] for stage in steps}
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS + MORE_TEXTS]
    return {"fixture": fixture, "changes": changes, "ids": ids}


def main() -> None:
    for fixture, (tokenizer, settings) in {"word_piece": word_piece(), "unigram": unigram()}.items():
        write_by_rows(DATA / fixture / "tokenizer.json", json.loads(tokenizer.to_str()))
        write_by_rows(
            DATA / fixture / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
        )
    joined = normalizers.Sequence([normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), " ")])
    variants = [
        variant("word_piece"),
        variant("word_piece", normalizer=normalizers.BertNormalizer(lowercase=False)),
        variant("word_piece", normalizer=normalizers.BertNormalizer(strip_accents=False)),
        variant("unigram"),
        variant("unigram", pre_tokenizer=pre_tokenizers.Metaspace()),
        variant("unigram", normalizer=joined, pre_tokenizer=pre_tokenizers.Metaspace()) | {"folder_only": True},
    ]
    write_by_rows(DATA / "pieces.recorded.json", {"texts": TEXTS + MORE_TEXTS, "variants": variants})


if __name__ == "__main__":
    main()
