"""The order of a rule's sections under SORT, REVERSE and --sort-section."""

from __future__ import annotations

from fitlink.model import kinds
from fitlink.model.handles import SectionHandle
from fitlink.model.patterns import matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fitlink.model.statements import Rule, Selector

LOWEST_PRIORITY = 65535


class Priority:
    """.init_array.N runs in rising order. .ctors.N ran backwards, so its numbers are mirrored."""

    def __init__(self, section: SectionHandle) -> None:
        self.name = section.name
        stem, _, digits = self.name.rpartition(b".")
        self.number = int(digits) if digits.isdigit() and len(digits) < 10 else -1
        if self.number >= 0 and stem in (b".ctors", b".dtors"):
            self.number = LOWEST_PRIORITY - self.number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Priority) and self.name == other.name

    def __lt__(self, other: Priority) -> bool:
        """As in GNU ld, a section with no number is compared by name."""
        if min(self.number, other.number) < 0:
            return self.name < other.name
        return (self.number, self.name) < (other.number, other.name)


class Reversed:
    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reversed) and self.key == other.key

    def __lt__(self, other: Reversed) -> bool:
        return bool(other.key < self.key)


KEYS: dict[str, Callable[[SectionHandle], Any]] = {
    "name": lambda section: section.name,
    "alignment": lambda section: -section.alignment,
    "priority": Priority,
    "file": lambda section: (section.file.path, section.file.member),
}


def order_members(rule: Rule, by_option: str) -> None:
    orders = [(selector.glob, _order(selector, by_option)) for selector in rule.selectors]
    sorted_globs = [glob for glob, order in orders if order]
    by_file = ("file",) if {"name", "reverse"}.intersection(rule.file_sort) else ()
    distinct = list(dict.fromkeys(order for _, order in orders if order))
    backwards = any("reverse" in selector.sort for selector in rule.selectors)
    if not by_file and not distinct:
        return
    file_parts = [_key(part, "reverse" in rule.file_sort) for part in by_file]

    def key_for(order: tuple[str, ...]) -> Callable[[SectionHandle], list[Any]]:
        parts = file_parts + [_key(part, backwards) for part in order]
        return lambda section: [part(section) for part in parts]

    def order_of(name: bytes) -> tuple[str, ...]:
        return next((order for glob, order in orders if matches(glob, name)), ())

    sections = rule.members.handles()
    # The linker's own tables may yet stay empty, and must not displace an input.
    sections.sort(key=lambda section: bool(section.state & kinds.SYNTHETIC and not section.size))
    keys = list(map(key_for(distinct[0] if distinct else ()), sections))
    if by_file or len(sorted_globs) == len(orders):
        positions = sorted(range(len(keys)), key=keys.__getitem__)
    else:
        names = (section.name for section in sections)
        movable = [any(matches(glob, name) for glob in sorted_globs) for name in names]
        positions = _partly_sorted(keys, movable)
    sections = [sections[position] for position in positions]
    # A pattern with another order sorts its own sections, within the positions that they hold.
    for order in distinct[1:]:
        places = [at for at, each in enumerate(sections) if order_of(each.name) == order]
        own = sorted((sections[at] for at in places), key=key_for(order))
        for at, section in zip(places, own, strict=True):
            sections[at] = section
    rule.members.replace([section.id for section in sections])


def _key(part: str, backwards: bool) -> Callable[[SectionHandle], Any]:
    key = KEYS[part]
    return (lambda section: Reversed(key(section))) if backwards else key


def _order(selector: Selector, by_option: str) -> tuple[str, ...]:
    """The pieces of .init and .fini make one function, so the option leaves them alone."""
    order = tuple(dict.fromkeys(part for part in selector.sort if part != "reverse"))
    if "none" in order:
        return ()
    order = order or (("name",) if selector.sort else ())
    if by_option and "priority" not in order and selector.glob not in (b".init", b".fini"):
        return (*order, by_option)
    return order


def _partly_sorted(keys: list[list[Any]], movable: list[bool]) -> list[int]:
    """With `*(.a SORT(.a.*))`, only sorted sections move: before the first greater one so far."""
    from bisect import bisect_right

    peaks: list[list[Any]] = []  # The greatest key up to each section that stayed.
    stayed: list[int] = []
    ahead: dict[int, list[int]] = {}
    for position, key in enumerate(keys):
        slot = bisect_right(peaks, key) if movable[position] else len(peaks)
        if slot < len(peaks):
            ahead.setdefault(stayed[slot], []).append(position)
        else:
            peaks.append(max([*peaks[-1:], key]))
            stayed.append(position)
    return [
        each
        for position in stayed
        for each in (*sorted(ahead.get(position, ()), key=keys.__getitem__), position)
    ]
