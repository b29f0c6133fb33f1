"""The game's binary format, NBT, read into dicts, lists and arrays within fixed limits.

The libraries for it bound neither time nor memory, and fail on the emoji that players put on signs.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

MAX_BYTES = 32 << 20  # unpacked; a chunk of ordinary land has under 100 kB
MAX_TAGS = 500_000
MAX_DEPTH = 200

END, STRING, LIST, COMPOUND = 0, 8, 9, 10
NUMBERS = {1: ">i1", 2: ">i2", 3: ">i4", 4: ">i8", 5: ">f4", 6: ">f8"}
ARRAYS = {7: ">u1", 11: ">i4", 12: ">i8"}


def inflate(packed: bytes) -> bytes:
    """Undo gzip or zlib, or raise ValueError."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes either header
    try:
        data = stream.decompress(packed, MAX_BYTES)
    except zlib.error as error:
        raise ValueError("it does not unpack") from error
    if not stream.eof:
        too_long = len(data) == MAX_BYTES
        raise ValueError(
            f"it unpacks to over {MAX_BYTES >> 20} MB" if too_long else "it ends early"
        )
    return data


def parse(data: bytes) -> dict[str, Any]:
    """The root compound, or ValueError."""
    reader = _Reader(data)
    if reader.take(1)[0] != COMPOUND:
        raise ValueError("it is not NBT")
    reader.text()
    return reader.value(COMPOUND, 0)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.tags = data, 0, 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise ValueError("it ends early")
        return self.data[self.at - count : self.at]

    def text(self) -> str:
        # Java's variant of UTF-8 differs only in characters that no block's name has.
        return self.take(int.from_bytes(self.take(2))).decode(errors="replace")

    def array(self, dtype: str, length: int) -> Any:
        return np.frombuffer(self.take(length * int(dtype[-1])), dtype)

    def value(self, kind: int, depth: int) -> Any:
        self.tags += 1
        if self.tags > MAX_TAGS or depth > MAX_DEPTH:
            raise ValueError(f"it has over {MAX_TAGS:,} tags or {MAX_DEPTH} levels")
        if kind in NUMBERS:
            return self.array(NUMBERS[kind], 1).item()
        if kind in ARRAYS:
            return self.array(ARRAYS[kind], int.from_bytes(self.take(4)))
        if kind == STRING:
            return self.text()
        if kind == LIST:
            inner, length = self.take(1)[0], int.from_bytes(self.take(4), signed=True)
            return [self.value(inner, depth + 1) for _ in range(length)]
        if kind != COMPOUND:
            raise ValueError(f"it has a tag of the unknown type {kind}")
        compound = {}
        while (inner := self.take(1)[0]) != END:
            name = self.text()
            compound[name] = self.value(inner, depth + 1)
        return compound
