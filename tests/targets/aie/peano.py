"""Objects shaped as Peano makes them, so that no AI Engine compiler is needed. Code is zeros."""

import struct
from typing import NamedTuple

CODE, DATA, CONSTANT, LINK_ORDER = 6, 3, 2, 0x80
PROGBITS, SYMTAB, STRTAB, RELA, NOBITS = 1, 2, 3, 4, 8
FLAGS = {"aie1": 1, "aie2": 2, "aie2p": 3}
# A 6-byte call, a 6-byte load of an address, and an address in data.
CALL, LOAD, ADDRESS = 1, 42, {"aie1": 72, "aie2": 50, "aie2p": 62}


class Piece(NamedTuple):
    """A section with a global symbol at its start. Relocations are (offset, type, symbol)."""

    name: str
    symbol: str | None
    data: bytes | int  # A number is that many zeros, which are not stored.
    flags: int = CODE
    relocations: list = []
    frame: int | None = None


def function(name, frame=None, calls=(), uses=()):
    references = [(CALL, each) for each in calls] + [(LOAD, each) for each in uses]
    relocations = [(16 * n, kind, symbol) for n, (kind, symbol) in enumerate(references)]
    return Piece(f".text.{name}", name, bytes(16 * len(references) + 16), CODE, relocations, frame)


def loaded_address(bundle):
    bits = int.from_bytes(bundle[:6], "little")
    return bits >> 9 & 0xFFF | bits >> 28 << 12


def uleb128(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + uleb128(value >> 7)


def build(pieces, generation="aie2"):
    pieces, parents = list(pieces), {}
    for index, piece in enumerate(list(pieces), 1):
        if piece.frame is not None:
            record, start = bytes(4) + uleb128(piece.frame), (0, ADDRESS[generation], piece.symbol)
            pieces.append(Piece(".stack_sizes", None, record, LINK_ORDER, [start]))
            parents[len(pieces)] = index
    strings = bytearray(1)

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    homes = {piece.symbol: index for index, piece in enumerate(pieces, 1) if piece.symbol}
    used = [name for piece in pieces for _, _, name in piece.relocations]
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*homes, *used]), 1)}
    sizes = [piece.data if isinstance(piece.data, int) else len(piece.data) for piece in pieces]
    symbols = bytes(16)
    for name in numbers:
        home = homes.get(name, 0)
        size, kind = (sizes[home - 1], 1 + (pieces[home - 1].flags == CODE)) if home else (0, 0)
        symbols += struct.pack("<IIIBBH", string(name), 0, size, 0x10 | kind, 0, home)

    body, headers = bytearray(52), [bytes(40)]

    def section(name, kind, flags, data, link=0, info=0, align=4, entry=0):
        size, data = (data, b"") if kind == NOBITS else (len(data), data)
        body.extend(bytes(-len(body) % 16))
        fields = name, kind, flags, 0, len(body), size, link, info, align, entry
        headers.append(struct.pack("<10I", *fields))
        body.extend(data)

    for index, piece in enumerate(pieces, 1):
        kind = NOBITS if isinstance(piece.data, int) else PROGBITS
        align = {CODE: 16, LINK_ORDER: 1}.get(piece.flags, 32)
        section(string(piece.name), kind, piece.flags, piece.data, parents.get(index, 0), 0, align)
    table = len(headers)
    section(string(".symtab"), SYMTAB, 0, symbols, table + 1, 1, entry=16)
    names = [string(f".rela{piece.name}") for piece in pieces]
    section(string(".strtab"), STRTAB, 0, strings, align=1)
    for index, (piece, name) in enumerate(zip(pieces, names, strict=True), 1):
        rows = [
            struct.pack("<IIi", offset, numbers[symbol] << 8 | kind, 0)
            for offset, kind, symbol in piece.relocations
        ]
        if rows:
            section(name, RELA, 0x40, b"".join(rows), table, index, entry=12)
    body.extend(bytes(-len(body) % 4))
    fields = 1, 264, 1, 0, 0, len(body), FLAGS[generation], 52, 0, 0, 40, len(headers), table + 1
    body[:52] = struct.pack("<16sHHIIIIIHHHHHH", b"\x7fELF\1\1\1", *fields)
    return bytes(body) + b"".join(headers)
