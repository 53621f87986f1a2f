"""Writes src/formats/ggml/code_books.h from ggml's code books.

Usage: python3 tools/make_code_books.py CODEBOOKS.safetensors >src/formats/ggml/code_books.h

The file holds each book as I8 [entries, values], under its type's name.
"""

import json
import struct
import sys
from pathlib import Path

NAMES = {
    "IQ1_S": "kIq1Book",
    "IQ2_XXS": "kIq2XxsBook",
    "IQ2_XS": "kIq2XsBook",
    "IQ2_S": "kIq2SBook",
    "IQ3_XXS": "kIq3XxsBook",
    "IQ3_S": "kIq3SBook",
}
# Where each value's level lies in an entry; see CodeBook.
SHIFTS = {8: (0, 8, 2, 10, 4, 12, 6, 14), 4: (0, 8, 4, 12)}
PER_LINE = 12
HEAD = """#pragma once

// Written by tools/make_code_books.py. The code books are ggml's: Copyright (c) 2023-2026 The ggml
// authors, under the MIT licence in LICENSE-ggml.

#include "formats/ggml/code_book.h"

namespace lockstep {

// clang-format off"""
TAIL = """// clang-format on

}  // namespace lockstep"""


def book_source(name: str, values: list[int], width: int) -> str:
    levels = sorted(set(values))
    entries = [
        sum(levels.index(values[first + i]) << shift for i, shift in enumerate(SHIFTS[width]))
        for first in range(0, len(values), width)
    ]
    lines = [
        "    " + " ".join(f"0x{entry:04X}," for entry in entries[first : first + PER_LINE])
        for first in range(0, len(entries), PER_LINE)
    ]
    listed = ", ".join(map(str, levels))
    head = f"inline constexpr CodeBook<{len(entries)}, {width}> {name} = {{{{"
    return "\n".join([head, *lines, f"}}, {{{listed}}}}};"])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    data = Path(sys.argv[1]).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    books = []
    for tensor, name in NAMES.items():
        first, end = header[tensor]["data_offsets"]
        values = list(struct.unpack_from(f"{end - first}b", data, start + first))
        books.append(book_source(name, values, header[tensor]["shape"][1]))
    print(HEAD, "\n\n".join(books), TAIL, sep="\n")


if __name__ == "__main__":
    main()
