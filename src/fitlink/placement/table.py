"""Shapes as a flat table, which the compiled searches read and leave their answer in."""

from collections.abc import Sequence

import cython
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.placement.table import Piece, Pieces, Stretch, Stretches

from fitlink.placement.line import Shape


class PieceTable:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        """Every shape must have a window and a size."""
        self.arena = Arena()
        self.count = len(shapes)
        self.slice_count = 0
        self.pieces = cython.cast(Pieces, self.arena.allocate(self.count * cython.sizeof(Piece)))
        for index in range(self.count):
            piece: Pieces = self.pieces + index
            piece.size, piece.room, piece.align, first, end, windows, _ = shapes[index]
            piece.first_slice, piece.end_slice = first, end
            piece.lowest, piece.highest = windows[0][0], windows[len(windows) - 1][1]
            piece.window_count = len(windows)
            piece.windows = cython.cast(
                Stretches, self.arena.allocate(piece.window_count * cython.sizeof(Stretch))
            )
            for position in range(piece.window_count):
                piece.windows[position].low, piece.windows[position].high = windows[position]
            self.slice_count = max(self.slice_count, piece.end_slice)

    def starts(self) -> list[int]:
        return [self.pieces[index].start for index in range(self.count)]
