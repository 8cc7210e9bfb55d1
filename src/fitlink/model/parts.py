"""Further parts of a report, such as stack bounds or memory banks.

A part is plain data. It goes into the JSON under its key, and the terminal and the page show its
summary and its table, so adding one takes no change to any view.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import TypeAlias

    Cell: TypeAlias = "str | int | Bar"  # Text, a number of bytes, a `Count` or a bar.


class Count(int):
    """A number of things other than bytes."""


class Bar:
    """How much of something is used."""

    def __init__(self, used: int, limit: int) -> None:
        self.used = used
        self.limit = limit


class Part:
    """`data` is anything that `json` can write. Each row has a cell for each column.

    The rest is for the page. It puts `warnings` at the top, and has views of its own for the
    `drawing` of a stack or a placement. `frames` has each function's stack frame by its address,
    and whether that is only a least amount.
    """

    def __init__(
        self,
        key: str,
        title: str,
        data: object,
        *,
        summary: str = "",
        columns: Sequence[str] = (),
        rows: Sequence[Sequence[Cell]] = (),
        drawing: object = None,
    ) -> None:
        self.key = key
        self.title = title
        self.data = data
        self.summary = summary
        self.columns = columns
        self.rows = rows
        self.drawing = drawing
        self.warnings: list[str] = []
        self.frames: dict[int, tuple[int, bool]] = {}


def align_columns(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> Iterator[str]:
    """A line for each row, with each cell padded to the width of its column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, to_right, strict=True)
        padded = (cell.rjust(width) if right else cell.ljust(width) for cell, width, right in cells)
        yield "  ".join(padded).rstrip()
