"""All that `fitlink size` does: a file's report, its groups, its changes and its budgets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from fitlink.diagnostics import Diagnostic, error
from fitlink.parameters import Buffer, Path, checked
from fitlink.reports.model import Report
from fitlink.reports.readers.from_file import read_report


@checked
def size(
    file: Path | Buffer,
    *,
    map: Path | Buffer | None = None,
    script: Path | Buffer | None = None,
    kernels: bool | None = None,
    by: str | Iterable[str] = (),
    filter: str | Iterable[str] = (),
    diff: Path | Buffer | None = None,
    budget: str | Iterable[str] = (),
) -> Report:
    """Report on an ELF file, an archive or GPU code, given as a path or as bytes.

        report = fitlink.size("app.elf", map="app.map", by="library", budget="FLASH=90%")

    The other arguments are the options of `fitlink size`. Bad input raises `LinkError`. A region
    that overflows, or a budget that is exceeded, is one of the report's `problems`.
    """
    report = read_report(file, map=map, script=script, kernels=kernels)
    report.problems += _overflows(report)
    by, filter, budget = _listed(by), _listed(filter), _listed(budget)
    if by or filter or diff is not None or budget:
        from fitlink.reports.questions import answer

        answer(report, by, filter, budget, diff, script, True if report.kernels else kernels)
    return report


@checked
def format_size(reports: Report | Sequence[Report], format: str = "text", *, top: int = 10) -> str:
    """Reports as "text", "json", "html", "markdown" or "csv". With `top=0`, no table is cut.

    comment = fitlink.format_size(fitlink.size("app.elf", by="folder"), "markdown")
    """
    from fitlink.reports.terminal import Terminal
    from fitlink.reports.views import render

    if top < 0:
        raise error("bad-option", "top cannot be negative")
    listed = [reports] if isinstance(reports, Report) else reports
    return render(listed, format, Terminal(top, colour=False, unicode=True))


def _listed(words: str | Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _overflows(report: Report) -> Iterator[Diagnostic]:
    for memory in report.regions:
        if memory.length is not None and (excess := memory.used - memory.length) > 0:
            usage = f"{memory.used} of {memory.length}"
            message = f"{memory.name} overflows by {excess} bytes ({usage})"
            yield Diagnostic("overflow", message, place=report.name, excess=excess)
