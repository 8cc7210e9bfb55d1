"""Compressed sections: SHF_COMPRESSED (gABI, "Section Compression") and GNU's older .zdebug."""

from __future__ import annotations

import zlib

from fitlink.compiled import import_extension
from fitlink.diagnostics import LinkError, damaged_elf, show
from fitlink.elf import constants as elf
from fitlink.elf.layouts import layouts_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType

    from fitlink.native.threads import ThreadPool

LEGACY_MAGIC = b"ZLIB"
LARGEST = 1 << 32
SHARD = 1 << 20  # Each is compressed alone, so the output is the same with any number of threads.
PIECE = 256 << 10  # Of what is decompressed: so little that each reuses the last one's memory.
ZLIB_HEADER, LAST_BLOCK = b"\x78\x01", b"\x03\x00"
ZLIB_LEVEL, ZSTD_LEVEL = 1, 3


def compress_sections(
    sections: list[tuple[memoryview, int]], method: str, word_size: int, thread_pool: ThreadPool
) -> list[bytes]:
    """Compress each pair of contents and alignment with "zlib" or "zstd", behind its header."""
    from fitlink.native.calls import call_all

    number, pack = METHODS[method]
    is_zlib = number == elf.ELFCOMPRESS_ZLIB
    shards = [
        [data[at : at + SHARD] for at in range(0, len(data) or 1, SHARD)] for data, _ in sections
    ]
    calls = [(pack, shard) for each in shards for shard in each]
    trailers = [(_zlib_trailer, data) for data, _ in sections] if is_zlib else []
    results = iter(call_all([*calls, *trailers], thread_pool))
    streams = [[next(results) for _ in each] for each in shards]
    packed = []
    for (data, alignment), stream in zip(sections, streams, strict=True):
        header = layouts_for(word_size).compression.pack(number, len(data), alignment)
        parts = [ZLIB_HEADER, *stream, next(results)] if is_zlib else stream
        packed.append(b"".join([header, *parts]))
    return packed


def _zlib_trailer(data: memoryview) -> bytes:
    return LAST_BLOCK + zlib.adler32(data).to_bytes(4)


def _deflate(shard: memoryview) -> bytes:
    """Blocks that end on a byte, so that those of all shards make one stream (RFC 1951)."""
    stream = zlib.compressobj(ZLIB_LEVEL, wbits=-zlib.MAX_WBITS)
    return stream.compress(shard) + stream.flush(zlib.Z_SYNC_FLUSH)


def _zstandard() -> ModuleType:
    """The package around this extension takes longer to import than a small link takes."""
    return import_extension("zstandard.backend_c")


def _zstd_frame(shard: memoryview) -> bytes:
    frame: bytes = _zstandard().ZstdCompressor(ZSTD_LEVEL).compress(shard)
    return frame


METHODS: dict[str, tuple[int, Callable[[memoryview], bytes]]] = {
    "zlib": (elf.ELFCOMPRESS_ZLIB, _deflate),
    "zstd": (elf.ELFCOMPRESS_ZSTD, _zstd_frame),
}


class CompressedSection:
    """`name`, `size` and `alignment` are those of the section once it is decompressed."""

    def __init__(self, name: bytes, data: bytes, word_size: int, place: str) -> None:
        header = layouts_for(word_size).compression
        method = size = alignment = start = 0
        if name.startswith(b".zdebug") and data.startswith(LEGACY_MAGIC):
            name = name.replace(b"z", b"", 1)
            method, size, alignment, start = elf.ELFCOMPRESS_ZLIB, int.from_bytes(data[4:12]), 1, 12
        elif len(data) >= header.size:
            method, size, alignment = header.unpack_from(data)
            start = header.size
        self.name, self.size, self.alignment, self.place = name, size, alignment, place
        self.method, self.stream = method, memoryview(data)[start:]
        if size >= LARGEST:
            raise self._damaged(f"it claims {size} bytes, and the limit is {LARGEST}")
        if method not in READERS:
            raise self._damaged(f"the method {method} is unknown")

    def pieces(self) -> Iterator[bytes]:
        """They add up to `size`, and none that would pass it is returned."""
        left = self.size
        try:
            for piece in READERS[self.method](self.stream):
                if (left := left - len(piece)) < 0:
                    break
                yield piece
        except ValueError as cause:
            raise self._damaged(cause) from None
        if left:
            raise self._damaged(f"it does not hold the {self.size} bytes that it claims")

    def contents(self) -> bytes:
        return b"".join(self.pieces())

    def _damaged(self, cause: object) -> LinkError:
        return damaged_elf(self.place, f"cannot decompress {show(self.name)}: {cause}")


def _read_zlib(data: memoryview) -> Iterator[bytes]:
    """zlib copies the input that it has not used, so it is given a little at a time."""
    stream = zlib.decompressobj()
    try:
        for start in range(0, len(data), PIECE // 4):
            part: bytes | memoryview = data[start : start + PIECE // 4]
            while not stream.eof and (piece := stream.decompress(part, PIECE)):
                yield piece
                part = stream.unconsumed_tail
    except zlib.error as cause:
        raise ValueError(cause) from None


def _read_zstd(data: memoryview) -> Iterator[bytes]:
    zstandard = _zstandard()
    try:
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        while piece := reader.read(PIECE):
            yield piece
    except zstandard.ZstdError as cause:
        raise ValueError(cause) from None


READERS = {elf.ELFCOMPRESS_ZLIB: _read_zlib, elf.ELFCOMPRESS_ZSTD: _read_zstd}
