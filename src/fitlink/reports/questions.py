"""Adding to a report what was asked of it: groups, changes since an older one, and budgets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import error
from fitlink.reports.groups.groupings import BY_SOURCE, Selector, check_grouping
from fitlink.reports.groups.pieces import Cutter, pieces_of_report
from fitlink.reports.groups.tables import check_kinds_agree, check_known, group_part

if TYPE_CHECKING:
    from fitlink.files import Buffer, Path
    from fitlink.reports.model import Report


def answer(
    report: Report,
    by: list[str],
    patterns: list[str],
    limits: list[str],
    diff: Path | Buffer | None,
    script: Path | Buffer | None,
    kernels: bool | None,
) -> None:
    by = [check_grouping(name) for name in dict.fromkeys(by)] or ["symbol"] * bool(patterns)
    filters = [Selector.parse(text) or Selector(by[0], text) for text in patterns]
    shown = {*by, *(each.grouping for each in filters)}
    groupings, compared = set(shown), set(shown)
    if limits:
        from fitlink.reports import budgets

        parsed = [budgets.parse_budget(text) for text in limits]
        for budget in parsed:
            if budget.is_growth and diff is None:
                raise error("bad-option", f"a budget for the growth of {budget.name} needs a diff")
            if selector := budgets.split_name(budget.name)[1]:
                groupings.add(selector.grouping)
                compared.update([selector.grouping] * budget.is_growth)

    pieces = {}
    if groupings:
        cutter = Cutter(report, sources=not groupings.isdisjoint(BY_SOURCE))
        pieces = pieces_of_report(report, cutter, symbols="symbol" in groupings)
        check_known(pieces, sorted(groupings), report.name, is_old=False)
        if not groupings.isdisjoint(BY_SOURCE):
            report.sources_by_item = cutter.sources_by_item

    old = None
    if diff is not None:
        from fitlink.reports.changes import difference, read_sizes

        old, new = read_sizes(diff, script, kernels, compared, report)
        if compared:
            check_known(old.pieces, sorted(compared), old.name, is_old=True)
        if "kind" in compared:
            check_kinds_agree(old.pieces, pieces, old.name)
        report.parts.append(difference(old, new, is_brief=bool(by)))
    for grouping in by:
        before = old.pieces if old else None
        report.parts.append(group_part(grouping, filters, [*report.totals()], pieces, before))
    if limits:
        part, problems = budgets.check_budgets(report, parsed, pieces, old)
        report.parts.append(part)
        report.problems += problems
