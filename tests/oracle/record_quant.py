"""Records the fixtures in crates/quant/tests/data. Needs numpy, gguf, blake3 and llama-cpp-python."""

import ctypes
from importlib.metadata import version
from pathlib import Path

import gguf
import numpy as np
import trials
from blake3 import blake3
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Format = gguf.GGMLQuantizationType

DATA = Path(__file__).resolve().parents[2] / "crates/quant/tests/data"
FLOAT_FORMATS = [Format.F32, Format.F16, Format.BF16]
BLOCK_FORMATS = [
    *(Format.Q4_0, Format.Q4_1, Format.Q5_0, Format.Q5_1, Format.Q8_0),
    *(Format.Q2_K, Format.Q3_K, Format.Q4_K, Format.Q5_K, Format.Q6_K),
    *(Format.IQ4_NL, Format.IQ4_XS),
]
DECODED_VALUES = 512
SAMPLE_VALUES = 65536


def random_blocks(kind: Format) -> tuple[Bytes, Floats]:
    """Random bytes and their values. Blocks that are not finite are drawn again: a NaN's bits vary by CPU."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = DECODED_VALUES // block_len
    blocks = np.random.default_rng(kind.value).integers(0, 256, (4 * count, block_bytes), dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        values = gguf.dequantize(blocks, kind)
    finite = np.isfinite(values).all(axis=1)
    return blocks[finite][:count], values[finite][:count]


def sample(shape: str) -> Floats:
    """The same numbers as `sample` in crates/quant/tests/quantize.rs."""
    state, values = 1, []
    for _ in range(SAMPLE_VALUES):
        draws = []
        for _ in range(5):
            state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
            draws.append(state >> 52)
        bell = sum(draws[:4]) - 8190
        spread = {"bell": 4, "tailed": 2 + 64 // (1 + draws[4] // 16)}[shape]
        values.append(bell * spread / 2**18)
    return np.array(values, dtype=np.float32)


def ggml_round_trip(values: Floats, kind: Format) -> Floats:
    """Quantizes with ggml, without an importance matrix, and decodes the result."""
    quantize = trials.ggml().ggml_quantize_chunk
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    quantize.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros(values.size // block_len * block_bytes, dtype=np.uint8)
    quantize(kind.value, values.ctypes.data, blocks.ctypes.data, 0, values.size // 256, 256, None)
    return gguf.dequantize(blocks, kind)


def relative_errors(values: Floats, decoded: Floats) -> list[float]:
    """The squared error over the squared values: plain, and weighted by magnitude."""
    exact = values.astype(np.float64)
    weights = [np.ones_like(exact), np.abs(exact)]
    return [float((weight * (decoded - exact) ** 2).sum() / (weight * exact**2).sum()) for weight in weights]


def main() -> None:
    with (DATA / "decoded.bin").open("wb") as out:
        for kind in FLOAT_FORMATS + BLOCK_FORMATS:
            blocks, values = random_blocks(kind)
            out.write(bytes([kind.value]) + blocks.tobytes() + values.astype("<f4").tobytes())

    with (DATA / "decoded_hashes.txt").open("w") as out:
        for form, (_, size) in trials.ONLY_READ.items():
            values = trials.decode(form, trials.hashed(form, 4096 * size))
            print(form, blake3(np.where(np.isfinite(values), values, 0).astype("<f4").tobytes()).hexdigest(), file=out)

    lines = [f"# sample, format, plain and weighted error of ggml in llama-cpp-python {version('llama-cpp-python')}"]
    for shape in ("bell", "tailed"):
        values = sample(shape)
        for kind in BLOCK_FORMATS:
            plain, weighted = relative_errors(values, ggml_round_trip(values, kind))
            lines.append(f"{shape} {kind.name.lower()} {plain:.5e} {weighted:.5e}")
    (DATA / "ggml_errors.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
