"""The table of one grouping: the bytes of each group, or how they changed."""

from __future__ import annotations

from itertools import chain, repeat
from operator import sub
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import error
from fitlink.model.parts import Part
from fitlink.reports.groups.groupings import BY_OWNER, BY_SOURCE, add_up

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator, Sequence

    from fitlink.reports.groups.groupings import Selector
    from fitlink.reports.groups.pieces import Piece

    Pieces = dict[str, list[Piece]]

KEY_PREFIX = "by_"


def check_known(pieces: Pieces, groupings: Collection[str], place: str, *, is_old: bool) -> None:
    """Refuse a grouping that would have nothing in any group, since no budget on it could fail."""
    loaded = pieces["memory"]
    for grouping in groupings if loaded else ():
        if grouping in BY_SOURCE and not any(piece.source for piece in loaded):
            note = "compile with -g, link, and do not strip"
            note += "; a JSON report must be made with --by source" * is_old
        elif grouping in BY_OWNER and not any(piece.object for piece in loaded):
            note = "compare with a JSON report that was made with --map" if is_old else "give --map"
        else:
            continue
        message = f"this file does not say which {grouping} its bytes are from"
        raise error("bad-option", message, place=place, notes=[note])


def check_kinds_agree(old: Pieces, new: Pieces, place: str) -> None:
    """Only a map tells what is reserved from what is unnamed, so both sides need one or neither."""
    had_map, has_map = (any(piece.object for piece in side["memory"]) for side in (old, new))
    if had_map != has_map and old["memory"] and new["memory"]:
        message = "kinds cannot be compared, since only one of the two reports has a map"
        note = "give --map" if had_map else "leave out --map"
        raise error("bad-option", message, place=place, notes=[note])


def group_part(
    grouping: str,
    filters: Sequence[Selector],
    measures: Sequence[str],
    new: Pieces,
    old: Pieces | None,
) -> Part:
    """Largest first. With `old`, only the groups that changed, and the largest change first."""
    measures = [each for each in measures if old is None or each in old]
    now, was = (
        {
            each: add_up(side.get(each, []), grouping, filters, is_compared=old is not None)
            for each in measures
        }
        for side in (new, old or {})
    )
    # There may be a hundred thousand groups, so this works on whole columns.
    names = list(dict.fromkeys(chain(*now.values(), *was.values())))
    sizes, before = (
        [list(map(side[each].get, names, repeat(0))) for each in measures] for side in (now, was)
    )
    changes = [list(map(sub, *pair)) for pair in zip(sizes, before, strict=True)]
    largest = list(map(max, repeat(0), *(map(abs, column) for column in changes)))
    ranked = sorted(filter(largest.__getitem__, range(len(names))), key=names.__getitem__)
    ranked.sort(key=largest.__getitem__, reverse=True)

    def by_rank(items: Iterable[Any]) -> list[Any]:
        return list(map(list(items).__getitem__, ranked))

    def by_measure(columns: list[list[int]]) -> Iterator[dict[str, int]]:
        return map(dict, map(zip, repeat(measures), zip(*columns, strict=True)))

    amounts = zip(names, by_measure(sizes), strict=True)
    data = [{"name": name, "sizes": each} for name, each in amounts]
    signed: list[Iterable[str]] = []
    if old is not None:
        for group, each in zip(data, by_measure(before), strict=True):
            group["old"] = each
        signed = [map("{:+}".format, column) for column in changes]
    data, rows = by_rank(data), by_rank(zip(*signed, *sizes, names, strict=True))

    columns = [each.capitalize().replace("Ram", "RAM") for each in measures]
    title = f"By {grouping}"
    if old is not None:
        title = f"Changes by {grouping}"
        columns = [*(f"{each} change" for each in columns), *columns]
    if filters:
        title += ", for " + " ".join(":".join(each) for each in filters)
    summary = ", ".join(
        f"{each} {sum(now[each].values()) - sum(was[each].values()):{'+' if old else ''}} bytes"
        for each in measures
    )
    columns.append(grouping.capitalize())
    return Part(KEY_PREFIX + grouping, title, data, summary=summary, columns=columns, rows=rows)
