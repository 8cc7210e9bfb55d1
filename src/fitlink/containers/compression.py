"""Decompression that never produces, or reserves memory for, more than the declared size."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fitlink.containers.background import Background
from fitlink.containers.entry import Origin
from fitlink.diagnostics import error

LARGEST = 16 << 30
STEP = 1 << 20
LARGE_STEP = 4 << 20
LARGEST_AT_ONCE = 16 << 20  # One step is much quicker, but must take the declared size on trust.
LZ4_LARGEST = 0x7E000000
LZ4_BEST_RATIO = 255

# RFC 8878, section 3.1.1.2: a block's header holds a "last" bit, two bits of type, and a size.
BLOCK_HEADER_SIZE = 3
REPEATED_BYTE_BLOCK = 1
CHECKSUM_SIZE = 4
FRAME_HEADER_LARGEST = 18


class Compressed(NamedTuple):
    """A zlib stream, zstd frame or LZ4 block at the start of `data`, said to hold `size` bytes."""

    method: str
    data: memoryview
    size: int
    origin: Origin

    def expand(self, digest: Callable[[bytes], None] | None = None) -> bytes | bytearray:
        """`digest` is given each piece in turn, while the next one is decompressed."""
        try:
            if self.size < LARGEST_AT_ONCE:
                whole = b"".join(self.pieces(LARGEST_AT_ONCE))
                if digest:
                    digest(whole)
                return whole
            plain, digesting = bytearray(), None
            for piece in self.pieces(LARGE_STEP):
                plain += piece
                if digesting:
                    digesting.result()
                digesting = digest and Background(partial(digest, piece), len(piece))
            if digesting:
                digesting.result()
        except MemoryError:
            message = f"not enough memory to decompress {self.size} bytes"
            raise error("container-too-large", message, place=str(self.origin)) from None
        return plain

    def pieces(self, step: int = STEP) -> Iterator[bytes]:
        """Decompress a piece at a time, so that a caller who needs only the start can stop."""
        if self.size > LARGEST:
            message = f"compressed code declares {self.size} bytes; the limit is {LARGEST}"
            raise error("container-too-large", message, place=self.origin.file, size=self.size)
        left = self.size
        step = min(step, left + 1)
        for piece in {"zlib": self._zlib, "zstd": self._zstd, "lz4": self._lz4}[self.method](step):
            left -= len(piece)
            if left < 0:
                raise self.origin.damaged(f"it expands past its declared size of {self.size}")
            yield piece
        if left:
            raise self.origin.damaged(
                f"it expands to {self.size - left} bytes, not the declared {self.size}"
            )

    def length(self) -> int:
        """How much of `data` the stream takes, for a container that does not say."""
        if self.method == "zstd":
            return self._frame_length()
        produced = 0
        for piece, consumed in self._inflate(STEP):  # noqa: B007 (the last one is the answer)
            produced += len(piece)
            if produced > min(self.size, LARGEST):
                raise self.origin.damaged(f"it expands past its declared size of {self.size}")
        return consumed

    def _inflate(self, step: int) -> Iterator[tuple[bytes, int]]:
        stream, offset = zlib.decompressobj(), 0
        while not stream.eof:
            given = self.data[offset : offset + step]
            try:
                piece = stream.decompress(given, step)
            except zlib.error as cause:
                raise self.origin.damaged(f"its zlib stream is corrupt ({cause})") from None
            if not (given or piece or stream.eof):
                raise self.origin.damaged("its zlib stream is cut short")
            offset += len(given) - len(stream.unused_data or stream.unconsumed_tail)
            yield piece, offset

    def _zlib(self, step: int) -> Iterator[bytes]:
        return (piece for piece, _ in self._inflate(step))

    def _zstd(self, step: int) -> Iterator[bytes]:
        import zstandard

        try:
            decompressor = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)
            stream = decompressor.stream_reader(self.data)
            while piece := stream.read(step):
                yield piece
        except zstandard.ZstdError as cause:
            raise self.origin.damaged(f"its zstd frame is corrupt ({cause})") from None

    def _frame_length(self) -> int:
        import zstandard

        header = bytes(self.data[:FRAME_HEADER_LARGEST])
        try:
            offset = zstandard.frame_header_size(header)
            checksum = CHECKSUM_SIZE * zstandard.get_frame_parameters(header).has_checksum
        except zstandard.ZstdError as cause:
            raise self.origin.damaged(f"its zstd frame is corrupt ({cause})") from None
        while offset < len(self.data):
            block = int.from_bytes(self.data[offset : offset + BLOCK_HEADER_SIZE], "little")
            size = 1 if block >> 1 & 3 == REPEATED_BYTE_BLOCK else block >> 3
            offset += BLOCK_HEADER_SIZE + size
            if block & 1:
                return offset + checksum
        raise self.origin.damaged("its zstd frame is cut short")

    def _lz4(self, step: int) -> Iterator[bytes]:
        import lz4.block  # type: ignore[import-untyped]

        # A block can only be expanded whole, into a buffer that is reserved beforehand.
        room = min(self.size, len(self.data) * LZ4_BEST_RATIO, LZ4_LARGEST)
        try:
            yield lz4.block.decompress(self.data, uncompressed_size=room)
        except (lz4.block.LZ4BlockError, OverflowError):
            problem = f"its LZ4 block is corrupt, or expands past its declared size of {self.size}"
            raise self.origin.damaged(problem) from None
