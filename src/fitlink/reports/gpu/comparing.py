"""What changed in each kernel, and the figures that a budget may name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fitlink.reports.gpu.tables import IS_WHOLE, PEAKS, KernelRow, grouped, is_whole, total

FIGURES = ("code", *PEAKS)
DOUBTS = {"stack": "the stack of {} has no bound", "spills": "the compiler of {} marks no spills"}
ALL_CODE = "kernels"


def checked_rows(data: list[dict[str, Any]]) -> list[KernelRow]:
    """What a comparison needs of a JSON report, whose values may be of any type."""
    return [
        {
            **{key: str(row[key]) for key in ("name", "symbol", "architecture")},
            **{figure: int(row[figure]) for figure in FIGURES},
            **{flag: bool(row[flag]) for flag in IS_WHOLE.values()},
        }
        for row in data
    ]


class Scope(NamedTuple):
    """What a budget limits: one figure, in some kernels."""

    figure: str
    rows: Sequence[KernelRow]

    def amount(self) -> int:
        return int(total(self.rows)[self.figure])

    def largest(self) -> str:
        return _label(max(self.rows, key=lambda row: row[self.figure]))

    def doubt(self) -> str | None:
        """Why the amount is only a least one, if it is."""
        row = next((row for row in self.rows if not is_whole(row, self.figure)), None)
        return DOUBTS[self.figure].format(_label(row)) if row else None


def _label(row: KernelRow) -> str:
    return f"{row['name']} for {row['architecture']}"


def budget_names(rows: Sequence[KernelRow]) -> dict[str, Scope]:
    names = {ALL_CODE: Scope("code", rows), **{figure: Scope(figure, rows) for figure in PEAKS}}
    for architecture, group in grouped(rows, lambda row: row["architecture"]).items():
        names[architecture] = Scope("code", group)
        names |= {f"{architecture}.{figure}": Scope(figure, group) for figure in PEAKS}
    return names


def changed_figures(
    old: Sequence[KernelRow], new: Sequence[KernelRow]
) -> Iterator[tuple[str, str, str, int, int]]:
    """The name, architecture, figure, and old and new amounts. Kernels of one name count as one.

    A kernel that came or went is shown by its code alone.
    """
    before, after = (
        grouped(rows, lambda row: (row["name"], row["architecture"])) for rows in (old, new)
    )
    for key in after | before:
        was, now = total(before.get(key, [])), total(after.get(key, []))
        for figure in FIGURES if key in before and key in after else ["code"]:
            yield key[0], key[1], figure, was[figure], now[figure]
