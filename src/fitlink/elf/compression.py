"""Compressed sections: SHF_COMPRESSED (gABI, "Section Compression") and GNU's older .zdebug."""

import zlib

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.elf.layouts import layouts_for

LEGACY_MAGIC = b"ZLIB"
LARGEST = 1 << 32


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
        message = f"damaged ELF file: cannot decompress {show(name)}: {cause}"
        raise error("damaged-input", message, place=place) from None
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
