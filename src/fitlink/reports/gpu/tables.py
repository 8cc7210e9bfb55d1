"""Kernels as tables: by architecture, by template, one by one, and those that spill."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import demangle, show
from fitlink.model.parts import Count, Part

if TYPE_CHECKING:
    from fitlink.containers.kernels import Kernel, Kernels
    from fitlink.model.parts import Cell

KernelRow = dict[str, Any]  # A kernel as the JSON has it.

PEAKS = ("registers", "shared", "stack", "spills")  # Figures that do not add up between kernels.
COUNTS = ("kernels", "registers", "spills")  # Figures that are not bytes.
PEAK_TITLES = [figure.title() for figure in PEAKS]
# The flag that says whether a figure is whole, for those that may be only a least amount.
IS_WHOLE = {"stack": "stack_is_bounded", "spills": "spills_are_counted"}
BRACKETS = re.compile(r"(->|[<>()])")


def kernel_rows(kernels: list[Kernel]) -> list[KernelRow]:
    """The largest first."""
    names = {symbol: demangle(symbol) for symbol in {kernel.symbol for kernel in kernels}}
    templates = {symbol: template_of(name) for symbol, name in names.items()}
    origins = {origin: str(origin) for origin in {kernel.origin for kernel in kernels}}
    return [
        {
            "name": names[kernel.symbol],
            "template": templates[kernel.symbol],
            **kernel._asdict(),
            "symbol": show(kernel.symbol),
            "origin": origins[kernel.origin],
        }
        for kernel in sorted(kernels, key=lambda kernel: -kernel.code)
    ]


def template_of(name: str) -> str:
    """`blas::gemm` for `void blas::gemm<float, 4>(float*)`."""
    kept, angles, parentheses = "", 0, 0
    for piece in BRACKETS.split(name.replace("(anonymous namespace)", "{anonymous}")):
        if piece == "(" and not (angles or parentheses or kept.rstrip().endswith("decltype")):
            break
        parentheses += (piece == "(") - (piece == ")")
        if piece in ("<", ">") and not parentheses:
            angles += 1 if piece == "<" else -1
        elif not angles and not parentheses:
            kept += piece
    return kept.rpartition(" ")[2] or name


def grouped(
    rows: Sequence[KernelRow], key: Callable[[KernelRow], Any]
) -> dict[Any, list[KernelRow]]:
    groups: dict[Any, list[KernelRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def total(rows: Sequence[KernelRow]) -> KernelRow:
    """The code of all of them, and the most that any one takes of the rest."""
    return {
        "kernels": len(rows),
        "code": sum(map(itemgetter("code"), rows)),
        **{figure: max(map(itemgetter(figure), rows), default=0) for figure in PEAKS},
        **{flag: all(map(itemgetter(flag), rows)) for flag in IS_WHOLE.values()},
    }


def parts(kernels: Kernels, rows: list[KernelRow]) -> list[Part]:
    architectures, templates = _totals(rows, "architecture"), _totals(rows, "template")
    spilling = sorted((row for row in rows if row["spills"]), key=lambda row: -row["spills"])
    summary = f"{len(rows)} kernels, {sum(row['code'] for row in rows)} bytes of code."
    if kernels.unmeasured:
        counts = ", ".join(f"{count} {name}" for name, count in sorted(kernels.unmeasured.items()))
        summary += f" Entries that record no figures are left out: {counts}."
    architecture_data = {"architectures": architectures, "unmeasured": dict(kernels.unmeasured)}
    spill_data = [
        {key: row[key] for key in ("symbol", "architecture", "spills")} for row in spilling
    ]
    by_kernel = {"architecture": "GPU", "name": "Kernel"}
    spill_summary = f"{len(spilling)} of {len(rows)}."
    if doubtful := [row for row in rows if not is_whole(row, "spills")]:
        spill_summary += (
            f" {len(doubtful)} more have a stack, from a compiler that marks no spills."
        )
        spilling += sorted(doubtful, key=lambda row: -row["stack"])
    return [
        _table("gpu", "GPU code", architecture_data, architectures, _sums("GPU"), summary),
        _table("templates", "Kernels by template", templates, templates, _sums("Template")),
        _table("kernels", "Kernels", rows, rows, by_kernel),
        _table("spills", "Kernels that spill", spill_data, spilling, by_kernel, spill_summary),
    ]


def _sums(title: str) -> dict[str, str]:
    return {"kernels": "Kernels", "name": title}


def _totals(rows: list[KernelRow], key: str) -> list[KernelRow]:
    groups = grouped(rows, lambda row: row[key])
    totals = [{"name": name, **total(group)} for name, group in groups.items()]
    return sorted(totals, key=lambda row: -row["code"])


def _table(
    key: str,
    title: str,
    data: object,
    rows: list[KernelRow],
    labels: dict[str, str],
    summary: str = "",
) -> Part:
    cells = list(zip(*(_column(rows, key) for key in ("code", *PEAKS, *labels)), strict=True))
    columns = ["Code", *PEAK_TITLES, *labels.values()]
    return Part(key, title, data, summary=summary, columns=columns, rows=cells)


def _column(rows: list[KernelRow], key: str) -> Iterable[Cell]:
    values = map(itemgetter(key), rows)
    cells = map(Count, values) if key in COUNTS else values
    if flag := IS_WHOLE.get(key):
        return [cell if row[flag] else f"{cell}+" for cell, row in zip(cells, rows, strict=True)]
    return cells


def is_whole(row: KernelRow, figure: str) -> bool:
    return figure not in IS_WHOLE or bool(row[IS_WHOLE[figure]])
