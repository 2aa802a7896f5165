"""Compare an exported library's token ids with those of `tokenizers`: tokenizers_library.py PROJECT TOKENIZER.json"""

import ctypes
import random
import sys
import unicodedata

from tokenizers import Tokenizer

PLAIN = 2
PIECES = [" ", "  ", "\n", "\r\n", "\t", "'s", "'LL", " the", "The", "12345", "...", "\u0301", "\u0323", "<|im_end|>"]


def main() -> None:
    project, tokenizer = sys.argv[1], Tokenizer.from_file(sys.argv[2]).compile()
    library, handle = ctypes.CDLL(f"{project}/libmodel.so"), ctypes.c_void_p()
    assert library.model_open(project.encode(), None, ctypes.byref(handle)) == 0
    # Only characters that this Python knows, since Unicode's later additions depend on each library's version.
    known = [each for each in map(chr, range(0x110000)) if unicodedata.category(each) not in ("Cn", "Cs", "Co")]
    generator = random.Random(0)
    for _ in range(20000):
        pools = generator.choices([PIECES, PIECES, known[:128], known[:4000], known], k=generator.randint(1, 20))
        text = "".join(map(generator.choice, pools))
        data, ids, count = text.encode(), ctypes.POINTER(ctypes.c_uint32)(), ctypes.c_size_t()
        arguments = (handle, data, ctypes.c_size_t(len(data)), PLAIN, ctypes.byref(ids), ctypes.byref(count))
        assert library.model_tokenize(*arguments) == 0
        assert ids[: count.value] == tokenizer.encode(text, add_special_tokens=False).ids, ascii(text)


if __name__ == "__main__":
    main()
