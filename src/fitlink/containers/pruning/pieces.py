"""An output described as pieces, so that what is kept of the input never has to be in memory."""

from __future__ import annotations

import mmap
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from fitlink import files
from fitlink.containers.pruning.tally import refusal
from fitlink.native import host
from fitlink.native.blocks import BLOCK, write_blocks

CHUNK = 4 << 20


class Zeros:
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size


Piece = range | bytes | Zeros  # A range is of offsets in the input.


class Edit(NamedTuple):
    """The `size` bytes at `offset` give way to `pieces`."""

    offset: int
    size: int
    pieces: list[Piece]


def overwrite(offset: int, data: bytes) -> Edit:
    return Edit(offset, len(data), [data])


def length(pieces: Iterable[Piece]) -> int:
    return sum(map(len, pieces))


def splice(whole: range, edits: Iterable[Edit], name: str) -> list[Piece]:
    pieces: list[Piece] = []
    position = whole.start
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        if edit.offset < position or edit.offset + edit.size > whole.stop:
            raise refusal(name, f"two parts of the file overlap at byte {edit.offset}")
        pieces += [range(position, edit.offset), *edit.pieces]
        position = edit.offset + edit.size
    return [*pieces, range(position, whole.stop)]


def shifted(pieces: Iterable[Piece], by: int) -> list[Piece]:
    """The same pieces, for an input that lies `by` bytes into another."""
    return [
        range(piece.start + by, piece.stop + by) if isinstance(piece, range) else piece
        for piece in pieces
    ]


class MappedFile(mmap.mmap):
    """A read-only mapping of a file, whose pages can be given back at any time."""

    passed = 0  # Bytes dealt with since they last were.


def map_file(file: BinaryIO) -> memoryview:
    is_empty = not file.seek(0, os.SEEK_END)
    return memoryview(b"" if is_empty else MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ))


def load_input(file: BinaryIO) -> memoryview:
    """The bytes of a file that another process may cut short, which raises SIGBUS in a mapping.

    Only a command catches that. A library call maps a temporary copy, so that memory stays small.
    """
    if files.catches_bus_errors:
        return map_file(file)
    if (size := file.seek(0, os.SEEK_END)) < files.SMALLEST_MAPPED:
        file.seek(0)
        return memoryview(file.read(size))
    from tempfile import TemporaryFile, gettempdir

    try:
        with TemporaryFile() as copy:
            send(file, [range(size)], copy)
            return map_file(copy)
    except OSError as cause:
        raise OSError(f"while copying it to {gettempdir()}: {cause.strerror or cause}") from None


def release(data: memoryview, passed: int) -> None:
    """Say that so many more bytes have been dealt with. Every few megabytes, unmap them."""
    if isinstance(mapping := data.obj, MappedFile):
        mapping.passed += passed
        if mapping.passed >= CHUNK:
            mapping.passed = 0
            host.release(mapping)


def chunks(data: memoryview, pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), CHUNK):
            if isinstance(piece, Zeros):
                yield bytes(min(CHUNK, len(piece) - start))
            elif isinstance(part := piece[start : start + CHUNK], range):
                yield data[part.start : part.stop]
                release(data, len(part))
            else:
                yield part


def send(
    source: BinaryIO, pieces: list[Piece], output: BinaryIO, *, is_stream: bool = False
) -> None:
    """Unless it is a stream, the output must be a new file."""
    starts = [0, *accumulate(map(len, pieces))]

    def fill(block: memoryview, offset: int) -> None:
        while block:
            index = bisect_right(starts, offset) - 1
            piece, done = pieces[index], offset - starts[index]
            room = block[: len(piece) - done]
            if isinstance(piece, range):
                room = room[: host.read_at(source.fileno(), room, piece.start + done)]
                if not room:
                    raise OSError("the input was cut short while it was read")
            elif isinstance(piece, Zeros):
                room[:] = bytes(len(room))
            else:
                room[:] = piece[done : done + len(room)]
            block, offset = block[len(room) :], offset + len(room)

    if not is_stream:
        write_blocks(output.fileno(), range(starts[-1]), fill)
        return
    for offset in range(0, starts[-1], BLOCK):
        fill(block := memoryview(bytearray(min(BLOCK, starts[-1] - offset))), offset)
        output.write(block)
