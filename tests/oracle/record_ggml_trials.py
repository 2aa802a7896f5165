"""Record the pinned llama.cpp on the trials of the `ggml` profile. Also needs gguf and blake3."""

import tempfile
from pathlib import Path

import gguf
import trials
from blake3 import blake3
from dump_ggml import dump
from pinned_ggml import NAME, Pinned
from trials import Tiny

QUERY_LENGTHS = [1, 63, 64, 65]
CACHE_LENGTHS = [511, 512, 1058]


def mixed(name: str) -> str:
    """As Q4_K_M mixes its two formats."""
    return "q6_k" if name in ("output", "blk.1.attn_v", "blk.1.ffn_down") else "q4_k"


def write_gguf(tiny: Tiny, path: Path) -> None:
    out = gguf.GGUFWriter(path, tiny.architecture)
    adders = {str: out.add_string, int: out.add_uint32, float: out.add_float32}
    for key, value in tiny.settings().items():
        if key != "general.architecture":
            adders[type(value)](key, value)
    for name, (form, data) in tiny.data().items():
        out.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[form.upper()])
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def record(path: str, tiny: Tiny, spans: list[tuple[int, int]]) -> None:
    """Runs each span with all its logits, then the first again with only its last row's."""
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(tiny, Path(folder, "tiny.gguf"))
        peer, steps = Pinned(Path(folder, "tiny.gguf"), max(map(sum, spans))), []
        for start, rows, last_only in [*((*span, False) for span in spans), (*spans[0], True)]:
            logits = peer.step(start, trials.tokens(start, rows), last_only)
            step = {"start": start, "rows": rows} | ({"last_only": True} if last_only else {})
            digest = blake3(logits.tobytes()).hexdigest()
            steps.append(step | {"blake3": digest, "last_logits": trials.shortest(logits[-1])})
    tiny.write_trial(trials.ROOT / f"{path}.trial.json", NAME, "ggml", 0, steps)


def record_dump(path: str, tiny: Tiny) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(tiny, Path(folder, "tiny.gguf"))
        dump(Path(folder, "tiny.gguf"), [trials.tokens(0, 2), trials.tokens(2, 1)], trials.ROOT / path)


def boundary_spans() -> list[tuple[int, int]]:
    """Fills the cache, then tries each query length from an empty cache, and up to and from each cache length."""
    spans = {(0, rows) for rows in QUERY_LENGTHS}
    spans |= {(end - back, rows) for end in CACHE_LENGTHS for rows in QUERY_LENGTHS for back in (rows, 0)}
    return trials.one_after_another([512, 512, 34]) + sorted(spans, reverse=True)


def main() -> None:
    scaled = {"rope.scaling.type": "linear", "rope.scaling.factor": 3.0}
    short = trials.one_after_another([64, 1, 7, 8, 11])
    past_the_split = trials.one_after_another([70, 1, 7, 8, 63, 106, 1, 1, 2])
    record("kernels/trials/ggml_q4_k_m", Tiny("qwen3", mixed, layers=2), past_the_split)
    record("kernels/trials/ggml_q8_0", Tiny("llama", lambda _: "q8_0"), short)
    record("kernels/trials/ggml_q5_0", Tiny("llama", lambda _: "q5_0", more_settings=scaled, rope_divisors=True), short)
    record_dump("tests/data/ggml/ggml_q8_0.dump.safetensors", Tiny("llama", lambda _: "q8_0"))
    for architecture, head_size, base in [("llama", 64, 130000.0), ("qwen3", 128, 1e6)]:
        for name, format_of in [("q8_0", lambda _: "q8_0"), ("q4_k_m", mixed)]:
            tiny = Tiny(architecture, format_of, 2, head_size=head_size, more_settings={"rope.freq_base": base})
            record(f"tests/data/ggml/{architecture}_{name}", tiny, boundary_spans())


if __name__ == "__main__":
    main()
