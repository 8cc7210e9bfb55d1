"""Compressed sections: SHF_COMPRESSED (gABI, "Section Compression") and GNU's older .zdebug."""

import zlib
from collections.abc import Callable

from fitlink.diagnostics import damaged_elf, show
from fitlink.elf import constants as elf
from fitlink.elf.layouts import layouts_for

LEGACY_MAGIC = b"ZLIB"
LARGEST = 1 << 32
SHARD = 1 << 20  # Each is compressed alone, so the output is the same with any number of threads.
ZLIB_HEADER, LAST_BLOCK = b"\x78\x01", b"\x03\x00"
ZLIB_LEVEL, ZSTD_LEVEL = 1, 3


def compress_sections(
    sections: list[tuple[memoryview, int]], method: str, word_size: int, threads: int
) -> list[bytes]:
    """Compress each pair of contents and alignment with "zlib" or "zstd", behind its header."""
    from concurrent.futures import ThreadPoolExecutor

    number, pack = METHODS[method]
    with ThreadPoolExecutor(threads) as pool:
        streams = [
            pool.map(pack, [data[at : at + SHARD] for at in range(0, len(data) or 1, SHARD)])
            for data, _ in sections
        ]
        packed = []
        for (data, alignment), shards in zip(sections, streams, strict=True):
            start, end = layouts_for(word_size).compression.pack(number, len(data), alignment), b""
            if number == elf.ELFCOMPRESS_ZLIB:
                start, end = start + ZLIB_HEADER, LAST_BLOCK + zlib.adler32(data).to_bytes(4)
            packed.append(b"".join([start, *shards, end]))
    return packed


def _deflate(shard: memoryview) -> bytes:
    """Blocks that end on a byte, so that those of all shards make one stream (RFC 1951)."""
    stream = zlib.compressobj(ZLIB_LEVEL, wbits=-zlib.MAX_WBITS)
    return stream.compress(shard) + stream.flush(zlib.Z_SYNC_FLUSH)


def _zstd_frame(shard: memoryview) -> bytes:
    import zstandard

    return zstandard.ZstdCompressor(ZSTD_LEVEL).compress(shard)


METHODS: dict[str, tuple[int, Callable[[memoryview], bytes]]] = {
    "zlib": (elf.ELFCOMPRESS_ZLIB, _deflate),
    "zstd": (elf.ELFCOMPRESS_ZSTD, _zstd_frame),
}


def decompress_section(
    name: bytes, data: bytes, word_size: int, place: str
) -> tuple[bytes, bytes, int]:
    """Return a section's plain name, its contents and its alignment."""
    header = layouts_for(word_size).compression
    method = size = alignment = start = 0
    if name.startswith(b".zdebug") and data.startswith(LEGACY_MAGIC):
        name = name.replace(b"z", b"", 1)
        method, size, alignment, start = elf.ELFCOMPRESS_ZLIB, int.from_bytes(data[4:12]), 1, 12
    elif len(data) >= header.size:
        method, size, alignment = header.unpack_from(data)
        start = header.size
    try:
        contents = _inflate(method, memoryview(data)[start:], size)
    except ValueError as cause:
        raise damaged_elf(place, f"cannot decompress {show(name)}: {cause}") from None
    return name, contents, alignment


def _inflate(method: int, data: memoryview, size: int) -> bytes:
    if size >= LARGEST:
        raise ValueError(f"it claims {size} bytes, and the limit is {LARGEST}")
    if method == elf.ELFCOMPRESS_ZLIB:
        try:
            contents = zlib.decompressobj().decompress(data, size + 1)
        except zlib.error as cause:
            raise ValueError(cause) from None
    elif method == elf.ELFCOMPRESS_ZSTD:
        import zstandard

        try:
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            contents = reader.read(size + 1)
        except zstandard.ZstdError as cause:
            raise ValueError(cause) from None
    else:
        raise ValueError(f"the method {method} is unknown")
    if len(contents) != size:
        raise ValueError(f"it does not hold the {size} bytes that it claims")
    return contents
