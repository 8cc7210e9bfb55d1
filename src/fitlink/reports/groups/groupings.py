"""The ways to group a report's bytes, and the patterns that choose among the groups."""

from __future__ import annotations

import fnmatch
import functools
import os
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import error, suggest
from fitlink.reports.groups.pieces import Piece, plain_path

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

BY_SOURCE, BY_OWNER = ("source", "folder"), ("library", "object")
NAMED_KINDS = ("function", "variable")
NO_SOURCE, NO_SYMBOL = "(no source)", "(bytes with no symbol)"
FROM_INPUTS = (*NAMED_KINDS, "unnamed")  # The kinds that may have a source.


def _source(piece: Piece) -> str:
    return piece.source or (NO_SOURCE if piece.kind in FROM_INPUTS else "")


def _folder(piece: Piece) -> str:
    return os.path.dirname(piece.source) or "." if piece.source else _source(piece)


def _library(piece: Piece) -> str:
    return plain_path(piece.archive or piece.object)


def _object(piece: Piece) -> str:
    return f"{_library(piece)}({piece.object})" if piece.archive else _library(piece)


GROUPINGS: dict[str, Callable[[Piece], str]] = {
    "source": _source,
    "folder": _folder,
    "library": _library,
    "object": _object,
    "section": attrgetter("section"),
    "symbol": attrgetter("symbol"),
    "kind": attrgetter("kind"),
}


def check_grouping(name: str) -> str:
    if name not in GROUPINGS:
        notes = [*suggest(name, GROUPINGS), f"the groupings are {', '.join(GROUPINGS)}"]
        raise error("bad-option", f"there is no grouping {name}", notes=notes)
    return name


def group_of(piece: Piece, grouping: str) -> str:
    return GROUPINGS[grouping](piece) or f"({piece.kind})"


class Selector(NamedTuple):
    """The groups of a grouping whose names match a glob."""

    grouping: str
    pattern: str

    @classmethod
    def parse(cls, text: str) -> Selector | None:
        """Read GROUPING:GLOB. A C++ scope, such as `source::read`, is no grouping."""
        grouping, _, pattern = text.partition(":")
        is_selector = grouping in GROUPINGS and pattern and not pattern.startswith(":")
        return cls(grouping, pattern) if is_selector else None

    def matches(self, name: str) -> bool:
        """A path also matches by any run of its parts, so a folder stands for all that is in it."""
        globs = [self.pattern]
        if self.grouping in BY_SOURCE + BY_OWNER:
            glob = os.path.normpath(self.pattern).replace(os.sep, "/")
            globs = [start + glob + end for start in ("", "*/") for end in ("", "/*", "(*)")]
            globs.append(f"*({glob})")
        return name == self.pattern or any(fnmatch.fnmatchcase(name, glob) for glob in globs)

    def choose(self, pieces: Iterable[Piece]) -> list[Piece]:
        matches = functools.cache(self.matches)
        return [piece for piece in pieces if matches(group_of(piece, self.grouping))]


def add_up(
    pieces: Iterable[Piece], grouping: str, filters: Sequence[Selector], *, is_compared: bool
) -> dict[str, int]:
    """The bytes in each group. A piece must pass one filter of each grouping that has any.

    Padding, tables and the like can be told apart only with a map, which one side of a comparison
    may lack. So there they are one group.
    """
    for filtered in {each.grouping for each in filters}:
        pieces = list(pieces)
        chosen = {
            piece for each in filters if each.grouping == filtered for piece in each.choose(pieces)
        }
        pieces = [piece for piece in pieces if piece in chosen]
    name_of = GROUPINGS[grouping]
    if is_compared and grouping in BY_SOURCE:
        name_of = functools.partial(_if_sourced, name_of)
    elif is_compared and grouping == "symbol":
        name_of = _if_named
    totals: dict[str, int] = {}
    for piece in pieces:
        name = name_of(piece) or f"({piece.kind})"
        totals[name] = totals.get(name, 0) + piece.size
    return totals


def _if_sourced(name_of: Callable[[Piece], str], piece: Piece) -> str:
    return name_of(piece) if piece.source else NO_SOURCE


def _if_named(piece: Piece) -> str:
    return piece.symbol if piece.kind in NAMED_KINDS else NO_SYMBOL
