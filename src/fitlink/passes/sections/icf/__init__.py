"""Identical code folding (--icf): of sections that would behave alike, one is kept.

Two sections are alike if their bytes, relocations and unwind records agree, and what they refer to
is alike in turn. That is a greatest fixed point, so functions that call one another fold too.

    candidates    which sections may fold, and share a quick hash with another
    significance  which of those must keep an address of their own
    keys          all that two of them must have in common, as bytes
    partition     the classes of sections that are alike
    merging       keeps one of each class, and points the others' symbols at it
"""

from __future__ import annotations

from fitlink.diagnostics import show, warning
from fitlink.model.handles import find_symbol
from fitlink.passes.sections.icf.candidates import Candidates
from fitlink.passes.sections.icf.keys import KeyBuilder
from fitlink.passes.sections.icf.merging import Merging
from fitlink.passes.sections.icf.partition import Partition
from fitlink.passes.sections.icf.significance import Significance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import OutputSection
    from fitlink.targets.base import Target


def fold_identical(
    target: Target, outputs: list[OutputSection], measured: list[int], outcome: Outcome, mode: str
) -> None:
    """`measured` are the sections whose symbols a script uses. Strings must be merged already."""
    graph, options = target.graph, outcome.options.replace(icf=mode)
    candidates = Candidates(target, outputs)
    for section in measured:
        candidates.keep_distinct(section)
    for name in options.unique:
        if (symbol := find_symbol(graph, name)) and symbol.defined:
            candidates.keep_distinct(symbol.section.id)
        else:
            outcome.add([warning("keep-unique", f"--keep-unique: {show(name)} is not defined")])
    Significance(candidates, options).find()
    KeyBuilder(candidates).build()
    Partition(candidates).refine()
    merging = Merging(candidates)
    merging.merge(outputs)
    if options.print_icf_sections or options.reports:
        from fitlink.passes.sections.icf.listing import report_folds

        report_folds(graph, merging.folds(), outcome)
