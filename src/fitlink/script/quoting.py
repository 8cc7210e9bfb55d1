"""Showing the line and column of a problem that is found only when a script is run."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, show

if TYPE_CHECKING:
    from collections.abc import Iterator

MOST_PROBLEMS = 50
CONTEXT = 100  # Letters shown on each side.


def quote_problems(problems: list[Diagnostic], texts: dict[str, bytes]) -> Iterator[Diagnostic]:
    """A problem's place is its statement's first line. Find its word from there on."""
    # An orphan has no place, and only repeats the problems of the section that it follows.
    own = [each for each in problems if each.place or not each.facts["word"]] or problems
    distinct = {(each.place, each.message): each for each in own}
    for problem in list(distinct.values())[:MOST_PROBLEMS]:
        path, _, line = problem.place.rpartition(":")
        if path in texts and problem.code not in ("too-large", "assertion"):
            text = show(texts[path])
            _quote(problem, path, text.split("\n", int(line) - 1)[-1], int(line))
        yield problem


def _quote(problem: Diagnostic, path: str, rest: str, line: int) -> None:
    word = re.escape(str(problem.facts.get("word", "")))
    pattern = rf"/\*.*?\*/|(?<![\w.])({word})(?![\w.])" if word else r"(\S)"
    at = next((each.start() for each in re.finditer(pattern, rest, re.DOTALL) if each[1]), 0)
    line += rest.count("\n", 0, at)
    before = rest[rest.rfind("\n", 0, at) + 1 : at]
    problem.place = f"{path}:{line}:{len(before) + 1}"
    before = before[-CONTEXT:].expandtabs()
    after = "".join(rest[at : at + CONTEXT].splitlines()[:1])
    problem.notes[:0] = [before + after, " " * len(before) + "^"]
