"""Check GGUF in both directions on each tiny embedding model, against what was recorded from sentence-transformers.

    PYTHONPATH=LLAMA_CPP_SOURCE:LLAMA_CPP_SOURCE/gguf-py python tests/oracle/compare_embedders.py [NAME...]

llama.cpp runs what `kerncast convert` writes, and kerncast runs what llama.cpp's converter writes. Each splits the
texts with the file's tokenizer. An error is a distance between vectors of length 1, or between scores. Needs what
record_embedders.py does, llama-cpp-python, and a release build; KERNCAST names another.
"""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch
import transformers
from compare_conversions import KERNCAST
from record_embedders import lay_out
from record_models import DATA
from their_converter import converter_class

# llama.cpp rounds keys, values and its GELU to FP16, and has the tanh GELU for BERT's.
LIMITS = {"llama.cpp on ours": 1e-3, "kerncast on theirs": 1e-4}
STATED = json.loads((DATA / "embedders.json").read_text())
LENGTH = 512
TEMPLATE = "tokenizer.chat_template.rerank"
# The converter asserts these settings of Nomic's own code.
NOMIC = {
    "n_positions": 8192,
    "activation_function": "swiglu",
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    "layer_norm_epsilon": 1e-12,
} | dict.fromkeys(
    ["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "prenorm", "rotary_emb_interleaved"], False
)


def run_llama_cpp(path: Path, texts: list[str], query: str | None) -> np.ndarray:
    """Frames a query and a text as llama.cpp's server does."""
    sizes = dict.fromkeys(["n_ctx", "n_batch", "n_ubatch"], LENGTH)
    model = llama_cpp.Llama(str(path), embedding=True, n_threads=1, n_threads_batch=1, verbose=False, **sizes)
    vocabulary = llama_cpp.llama_model_get_vocab(model.model)

    def tokens_of(text: str) -> list[int]:
        if query is None:
            return model.tokenize(text.encode(), add_bos=True, special=True)
        if template := model.metadata.get(TEMPLATE):
            prompt = template.format(query=query, document=text)
            return model.tokenize(prompt.encode(), add_bos=False, special=True)
        first, second = (model.tokenize(each.encode(), add_bos=False) for each in (query, text))
        start = [model.token_bos()] * llama_cpp.llama_vocab_get_add_bos(vocabulary)
        end = [model.token_eos()] * llama_cpp.llama_vocab_get_add_eos(vocabulary)
        separator = [llama_cpp.llama_vocab_sep(vocabulary)] * llama_cpp.llama_vocab_get_add_sep(vocabulary)
        return start + first + end + separator + second + end

    def result(tokens: list[int]) -> list[float]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), True)
        ids = (llama_cpp.llama_token * len(tokens))(*tokens)
        assert llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(ids, len(ids))) == 0
        return llama_cpp.llama_get_embeddings_seq(model.ctx, 0)[: 1 if query else model.n_embd()]

    return np.array([result(tokens_of(text)) for text in texts])


def run_kerncast(path: Path, texts: list[str], query: str | None) -> np.ndarray:
    command = ["rerank", path, "-q", query] if query else ["embed", path]
    run = subprocess.run([KERNCAST, *command, *texts], check=True, stdout=subprocess.PIPE)
    results = [json.loads(line) for line in run.stdout.splitlines()]
    if query:
        return np.array([[each["score"]] for each in sorted(results, key=lambda each: each["index"])])
    return np.array(results)


def convert_with_llama_cpp(folder: Path, model: dict, ours: Path, output: Path) -> None:
    settings = model["config"] | (NOMIC if model["config"]["model_type"] == "nomic_bert" else {})
    settings["architectures"] = [name.replace("Qwen3Model", "Qwen3ForCausalLM") for name in settings["architectures"]]
    (folder / "config.json").write_text(json.dumps(settings))

    class Converter(theirs := converter_class(settings)):
        model_arch = theirs.model_arch

        def get_vocab_base_pre(self, _: object) -> str:
            return "smollm"  # it knows pre-tokenizers by their hashes

        def set_vocab(self) -> None:
            if model["tokenizer"] in ["word_piece", "chatml"]:
                return super().set_vocab()
            # It reads the others from SentencePiece's own file, which the tiny models lack.
            for key, field in gguf.GGUFReader(ours).fields.items():
                # It also takes for granted the pattern of the published EmbeddingGemma.
                if key.startswith("tokenizer.") or key.endswith(".sliding_window_pattern"):
                    self.gguf_writer.add_key_value(key, field.contents(), *field.types)

    Converter(folder, gguf.LlamaFileType.ALL_F32, output, eager=True).write()


def scores_without_types(folder: Path, texts: list[str], query: str) -> np.ndarray:
    """llama.cpp gives both texts of a pair the token type 0."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return np.array([model(tokenizer(query, text, return_tensors="pt").input_ids).logits[0] for text in texts])


def scores_by_template(folder: Path, path: Path, texts: list[str], query: str) -> np.ndarray:
    """The converter writes the published Qwen3-Reranker's template, whatever the folder has."""
    template = gguf.GGUFReader(path).fields[TEMPLATE].contents()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = json.loads((folder / "1_LogitScore/config.json").read_text())
    prompts = [tokenizer(template.format(query=query, document=text), return_tensors="pt") for text in texts]
    logits = torch.stack([model(prompt.input_ids).logits[0, -1] for prompt in prompts])
    return (logits[:, [ids["true_token_id"]]] - logits[:, [ids["false_token_id"]]]).sigmoid().numpy()


def distance(results: np.ndarray, expected: np.ndarray) -> float:
    if results.shape[1] > 1:
        results, expected = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (results, expected))
    return np.linalg.norm(results - expected, axis=1).max()


def compare(name: str, recorded: list, folder: Path) -> bool:
    model = STATED["models"][name]
    lay_out(folder, model)
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    subprocess.run([KERNCAST, "convert", folder, "--quant", "f32", "-o", ours], check=True, stderr=subprocess.DEVNULL)
    convert_with_llama_cpp(folder, model, ours, theirs)

    # GGUF has no named prompts. The last text is longer than some models take.
    prompt = model["files"]["config_sentence_transformers.json"]["prompts"]["query"] if "prompt_name" in model else ""
    query = STATED["query"] if "reranks" in model else None
    is_cut = name in ["bert_mean", "bert_reranker"]
    texts = [prompt + text for text in STATED["texts"][: -1 if is_cut else None]]
    expected = np.array(recorded[: len(texts)])
    if name == "xlm_roberta_reranker":
        expected = np.log(expected / (1 - expected))

    on_ours = scores_without_types(folder, texts, query) if name == "bert_reranker" else expected
    errors = {"llama.cpp on ours": distance(run_llama_cpp(ours, texts, query), on_ours)}
    if name == "bert_reranker":
        refusal = subprocess.run([KERNCAST, "explain", theirs], capture_output=True, text=True).stderr
        assert "lost its pooler" in refusal, refusal
    else:
        on_theirs = scores_by_template(folder, theirs, texts, query) if name == "qwen3_reranker" else expected
        errors["kerncast on theirs"] = distance(run_kerncast(theirs, texts, query), on_theirs)
    print(f"{name}: " + ", ".join(f"{what} {error:.1e}" for what, error in errors.items()), flush=True)
    return all(error < LIMITS[what] for what, error in errors.items())


def main() -> None:
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    recorded = json.loads((DATA / "embedders.recorded.json").read_text())
    agreed = []
    for name in sys.argv[1:] or [name for name, model in STATED["models"].items() if "not_in_gguf" not in model]:
        with tempfile.TemporaryDirectory() as folder:
            agreed.append(compare(name, recorded[name]["results"], Path(folder)))
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
