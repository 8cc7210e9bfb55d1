"""The notes that the linker writes: GNU properties and the build id (the Linux gABI extensions)."""

from __future__ import annotations

import _struct as struct
from posix import urandom

from fitlink.diagnostics import error
from fitlink.elf import constants as elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from fitlink.files import Buffer
    from fitlink.model.files import InputFile

OWNER = b"GNU\0"
PACKAGE_OWNER, NT_FDO_PACKAGING_METADATA = b"FDO\0", 0xCAFE1A7E
HEADER_SIZE = 12 + len(OWNER)
# A property's number says how it is merged. Bits 15 and 16 are the same in each family.
FAMILIES = (0xB000, 0xC000, 0xC001)
ANY_INPUT = 0x8000  # Its bits are those that any input has; otherwise, those that all have.
IF_IN_ALL = 0x1_0000  # The same, but only if all inputs have the property.


def note(kind: int, description: bytes, owner: bytes = OWNER) -> bytes:
    padding = bytes(-len(description) % 4)
    return struct.pack("<III", len(owner), len(description), kind) + owner + description + padding


def package_note(metadata: bytes) -> bytes:
    return note(NT_FDO_PACKAGING_METADATA, metadata + b"\0", PACKAGE_OWNER)


def merge_properties(objects: list[InputFile], word_size: int) -> dict[int, int]:
    distinct = {file.properties: file for file in objects}.values()
    by_note = {file.properties: dict(_read_properties(file, word_size)) for file in distinct}
    for file in objects:
        file.features = by_note[file.properties]
    tables = by_note.values()
    merged = {}
    for number in sorted({number for table in tables for number in table}):
        in_all = all(number in table for table in tables)
        bits = 0 if number & (ANY_INPUT | IF_IN_ALL) else -1
        for table in tables:
            value = table.get(number, 0)
            bits = bits | value if number & (ANY_INPUT | IF_IN_ALL) else bits & value
        merged[number] = bits if in_all or number & ANY_INPUT else 0
    return merged


def properties_note(properties: dict[int, int], word_size: int) -> bytes:
    rows = [
        struct.pack("<III", number, 4, bits) + bytes(word_size - 4)
        for number, bits in sorted(properties.items())
        if bits
    ]
    return note(elf.NT_GNU_PROPERTY_TYPE_0, b"".join(rows)) if rows else b""


def _read_properties(file: InputFile, word_size: int) -> Iterator[tuple[int, int]]:
    data, position = file.properties, 0

    def word(offset: int) -> int:
        if offset + 4 > len(data):
            message = "damaged ELF file: a property note is cut short"
            raise error("damaged-input", message, place=str(file))
        return int.from_bytes(data[offset : offset + 4], "little")

    while position < len(data):
        size, kind = word(position + 4), word(position + 8)
        position += HEADER_SIZE
        end = position + size
        while kind == elf.NT_GNU_PROPERTY_TYPE_0 and position < end:
            number, length = word(position), word(position + 4)
            if length == 4 and number >> 16 in FAMILIES:
                yield number, word(position + 8)
            position += 8 + length + -length % word_size
        position = end + -end % word_size


def start_build_id(style: bytes | None) -> tuple[bytes, Callable[[Buffer], bytes] | None]:
    """Return the note, and the hash function that will complete it if it needs one.

    The id is a digest of the digests of the output's chunks, so that threads can share the work.
    """
    if style is None:
        return b"", None
    if style.startswith(b"0x"):
        return note(elf.NT_GNU_BUILD_ID, bytes.fromhex(style[2:].decode())), None
    if style == b"uuid":
        return note(elf.NT_GNU_BUILD_ID, urandom(16)), None
    digest = _digest_function(style.decode())
    return note(elf.NT_GNU_BUILD_ID, bytes(len(digest(b"")))), digest


def _digest_function(style: str) -> Callable[[Buffer], bytes]:
    if style == "fast":
        from xxhash import xxh3_128_digest

        return xxh3_128_digest
    import hashlib

    return lambda data: hashlib.new(style, data, usedforsecurity=False).digest()
