"""llama.cpp's converter, made to take checkpoints whose tokenizers it does not know."""

import json
import logging
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def use_llama_cpp(source: Path) -> None:
    """Makes its `conversion` and `gguf` importable, and our `peer`."""
    sys.path[:0] = [str(source), str(source / "gguf-py"), str(ROOT / "benchmarks")]
    logging.disable(logging.WARNING)


def converter_class(settings: dict) -> type:
    import conversion

    theirs = conversion.get_model_class(settings["architectures"][0])
    if settings.get("text_config", settings)["model_type"] == "ministral3":
        theirs = theirs.Ministral3Model  # the outer class only hands on

    class Converter(theirs):
        model_arch = theirs.model_arch
        no_mtp = True

        def __init__(self, *args: object, **kwargs: object) -> None:
            # The defaults of transformers would make it take Nemotron-H for the variant with experts.
            as_written = {"hparams": dict(settings)} if settings["model_type"] == "nemotron_h" else {}
            super().__init__(*args, sentence_transformers_dense_modules=True, **as_written, **kwargs)

        def _is_qwen3_reranker(self) -> bool:
            return (self.dir_model / "1_LogitScore").exists()

        def _find_rerank_config(self) -> None:
            """It would look for "yes" and "no" in the tokenizer."""
            ids = json.loads((self.dir_model / "1_LogitScore/config.json").read_text())
            self.token_true_id, self.token_false_id = ids["true_token_id"], ids["false_token_id"]
            self.is_rerank, self.is_tied_embeddings = True, settings["tie_word_embeddings"]

    return Converter


def without_vocabulary(folder: Path, settings: dict, output: Path, kind: str, *, eager: bool) -> object:
    """A converter that writes no tokenizer. It replaces the folder's tokenizer.json."""
    import gguf

    class Converter(theirs := converter_class(settings)):
        model_arch = theirs.model_arch
        no_mtp = not (folder / "mtp.json").exists()

        def set_vocab(self) -> None:
            self.gguf_writer.add_tokenizer_model("no_vocab")
            if "sliding_window_pattern" in settings:  # it takes for granted the 6 of the published models
                self.gguf_writer.add_sliding_window_pattern(settings["sliding_window_pattern"])

    size = settings.get("text_config", settings)["vocab_size"]
    stand_in = {"model": {"type": "WordPiece", "vocab": list(range(size))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(stand_in))
    return Converter(folder, gguf.LlamaFileType[kind], output, eager=eager)
