"""The notes that the linker writes: GNU properties and the build id (the Linux gABI extensions)."""

from __future__ import annotations

import _struct as struct

from fitlink.compiled import import_extension
from fitlink.diagnostics import damaged_elf, foreign_input
from fitlink.elf import constants as elf
from fitlink.elf.known import PROPERTIES
from fitlink.native.host import builtin_os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from fitlink.files import Buffer
    from fitlink.model.files import InputFile
    from fitlink.targets.cpus import Cpu

OWNER = b"GNU\0"
PACKAGE_OWNER, NT_FDO_PACKAGING_METADATA = b"FDO\0", 0xCAFE1A7E
HEADER_SIZE = 12 + len(OWNER)


def note(kind: int, description: bytes, owner: bytes = OWNER) -> bytes:
    padding = bytes(-len(description) % 4)
    return struct.pack("<III", len(owner), len(description), kind) + owner + description + padding


def package_note(metadata: bytes) -> bytes:
    return note(NT_FDO_PACKAGING_METADATA, metadata + b"\0", PACKAGE_OWNER)


def merge_properties(objects: list[InputFile], cpu: Cpu) -> dict[int, int]:
    """The output's properties, by number. One whose value is 0 is left out of its note."""
    distinct = {file.properties: file for file in objects}.values()
    by_note = {file.properties: _properties_of(file, cpu) for file in distinct}
    for file in objects:
        file.features = by_note[file.properties]
    tables = by_note.values()
    merged = {}
    for number in sorted({number for table in tables for number in table}):
        rule = _rule_for(number, cpu)
        values = [table[number] for table in tables if number in table]
        in_all = len(values) == len(tables)
        merged[number] = _combine(rule, values) if in_all or rule not in ("and", "or-and") else 0
    return merged


def properties_note(properties: dict[int, int], cpu: Cpu) -> bytes:
    rows = []
    for number, value in sorted(properties.items()):
        size = _size_of(_rule_for(number, cpu), cpu.word_size)
        if value:
            data = value.to_bytes(8, "little")[:size] + bytes(-size % cpu.word_size)
            rows.append(struct.pack("<II", number, size) + data)
    return note(elf.NT_GNU_PROPERTY_TYPE_0, b"".join(rows)) if rows else b""


def _rule_for(number: int, cpu: Cpu) -> str:
    rows = PROPERTIES + cpu.properties
    return next((rule for first, last, rule in rows if first <= number <= last), "")


def _size_of(rule: str, word_size: int) -> int:
    return {"largest": word_size, "marker": 0}.get(rule, 4)


def _combine(rule: str, values: list[int]) -> int:
    if rule == "largest":
        return max(values)
    bits = values[0]
    for value in values:
        bits = bits & value if rule == "and" else bits | value
    return bits


def _properties_of(file: InputFile, cpu: Cpu) -> dict[int, int]:
    """An object may state a property twice: once from its compiler, and once from its assembler."""
    found: dict[int, int] = {}
    for number, data in _read_properties(file, cpu.word_size):
        rule = _rule_for(number, cpu)
        if not rule or len(data) != _size_of(rule, cpu.word_size):
            message = f"not supported: the GNU property {number:#x}, of {len(data)} bytes"
            raise foreign_input(file, message)
        value = int.from_bytes(data, "little") if data else 1
        found[number] = _combine("or" if rule == "and" else rule, [found.get(number, 0), value])
    return found


def _read_properties(file: InputFile, word_size: int) -> Iterator[tuple[int, bytes]]:
    notes, position = file.properties, 0

    def take(data: bytes, offset: int, size: int) -> bytes:
        if offset + size > len(data):
            raise damaged_elf(file, "a property note is cut short")
        return data[offset : offset + size]

    while position < len(notes):
        owner_size, size, kind = struct.unpack("<III", take(notes, position, 12))
        owner = take(notes, position + 12, owner_size)
        position += 12 + owner_size + -(12 + owner_size) % word_size
        rows = take(notes, position, size)
        position += size + -size % word_size
        offset = 0
        while (owner, kind) == (OWNER, elf.NT_GNU_PROPERTY_TYPE_0) and offset < size:
            number, length = struct.unpack("<II", take(rows, offset, 8))
            yield number, take(rows, offset + 8, length)
            offset += 8 + length + -length % word_size


def start_build_id(style: bytes | None) -> tuple[bytes, Callable[[Buffer], bytes] | None]:
    """Return the note, and the hash function that will complete it if it needs one.

    The id is a digest of the digests of the output's chunks, so that threads can share the work.
    """
    if style is None:
        return b"", None
    if style.startswith(b"0x"):
        return note(elf.NT_GNU_BUILD_ID, bytes.fromhex(style[2:].decode())), None
    if style == b"uuid":
        return note(elf.NT_GNU_BUILD_ID, builtin_os.urandom(16)), None
    digest = _digest_function(style.decode())
    return note(elf.NT_GNU_BUILD_ID, bytes(len(digest(b"")))), digest


def _digest_function(style: str) -> Callable[[Buffer], bytes]:
    if style == "fast":
        digest: Callable[[Buffer], bytes] = import_extension("xxhash._xxhash").xxh3_128_digest
        return digest
    import hashlib

    return lambda data: hashlib.new(style, data, usedforsecurity=False).digest()
