"""The result of measuring a stack, as data, as JSON and as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal, NamedTuple

from fitlink.diagnostics import demangle

FORMAT_VERSION = 1
LONGEST_CHAIN_SHOWN = 60
MOST_CAVEATS_SHOWN = 20
MANGLED = re.compile(r"\b_[ZR][\w.$]+")


class ChainStep(NamedTuple):
    """One function of a chain, and the bytes of its own that are on the stack."""

    name: str
    bytes: int


class Obstacle(NamedTuple):
    """Why there is no bound, and the line of the plan's `table` that would settle it."""

    function: str
    reason: str
    table: Literal["calls", "recursion", "frames"]
    placeholder: str


class EntryBound(NamedTuple):
    """`bytes` is None if there is no bound. `chain` then leads to the first of the obstacles."""

    name: str
    kind: Literal["start", "handler", "task", "mode"]
    bytes: int | None
    chain: tuple[ChainStep, ...]
    assumptions: tuple[str, ...]
    obstacles: tuple[Obstacle, ...] = ()
    times: int = 1  # How often a handler may be on the stack at once.
    suspected: str = ""  # Why a function counts as a handler, if it is not known to be one.
    room: int | None = None  # The smallest stack that a task or a mode is seen to be given.

    def beneath(self, others: Iterable[EntryBound]) -> EntryBound:
        """This with other entries on top of it, on the same stack."""
        result = self
        for other in others:
            sizes = (result.bytes, other.bytes)
            result = result._replace(
                bytes=None if sizes[0] is None or sizes[1] is None else sizes[0] + sizes[1],
                chain=result.chain if sizes[0] is None else (*result.chain, *other.chain),
                assumptions=tuple(dict.fromkeys((*result.assumptions, *other.assumptions))),
                obstacles=tuple(dict.fromkeys((*result.obstacles, *other.obstacles))),
            )
        return result

    def rank(self) -> tuple[bool, int]:
        return self.bytes is None, self.bytes or 0

    def headline(self) -> str:
        text = f"{show_name(self.name)} ({self.kind}): {show_bound(self.bytes)}"
        if self.room is None:
            return text
        verdict = ", which may be too few" if (self.bytes or 0) > self.room else ""
        return f"{text}, and has {self.room}{verdict}"

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(obstacle.reason for obstacle in self.obstacles))

    def lines(self) -> Iterator[str]:
        yield from show_chain(self.chain)
        yield from self.notes()
        for reason in self.reasons:
            yield f"no bound: {reason}"

    def notes(self) -> Iterator[str]:
        if self.suspected:
            yield f"counted as a handler: {self.suspected}"
        if self.times > 1:
            yield f"may be on the stack {self.times} times at once"


class StackReport(NamedTuple):
    """`total` is what the main stack needs, with the handlers on top; None if it has no bound."""

    entries: tuple[EntryBound, ...]
    total: int | None
    assumptions: tuple[str, ...] = ()
    room: int | None = None

    def __getitem__(self, name: str) -> EntryBound:  # type: ignore[override]
        return {entry.name: entry for entry in reversed(self.entries)}[name]

    def to_json(self) -> dict[str, Any]:
        entries = [
            {
                "name": entry.name,
                "kind": entry.kind,
                "bytes": entry.bytes,
                "room": entry.room,
                "times": entry.times,
                "suspected": entry.suspected,
                "chain": [link._asdict() for link in entry.chain],
                "assumptions": list(entry.assumptions),
                "obstacles": entry.reasons,
                "plan": list(plan_lines([entry])),
            }
            for entry in self.entries
        ]
        return {
            "version": FORMAT_VERSION,
            "total": self.total,
            "room": self.room,
            "assumptions": list(self.assumptions),
            "entries": entries,
        }

    def caveats(self) -> list[str]:
        """What the main stack's bound rests on, for the link that reserves it."""
        main = [entry for entry in self.entries if entry.kind != "task"]
        lines = [
            *dict.fromkeys(f"assumes: {text}" for entry in main for text in entry.assumptions),
            *(
                f"counts {show_name(entry.name)} as a handler: {entry.suspected}"
                for entry in main
                if entry.suspected
            ),
        ]
        if (more := len(lines) - MOST_CAVEATS_SHOWN) > 1:
            lines[MOST_CAVEATS_SHOWN:] = [f"and {more} more, which --report lists"]
        return [*(f"assumes: {text}" for text in self.assumptions), *lines]

    def headline(self) -> str:
        room = "" if self.room is None else f", and has room for {self.room}"
        return f"The main stack: {show_bound(self.total)}{room}"

    def __str__(self) -> str:
        lines = []
        for entry in self.entries:
            lines.append(entry.headline())
            lines += [f"  {line}" for line in entry.lines()]
            lines += [*(f"  assumes: {text}" for text in entry.assumptions), ""]
        lines.append(self.headline())
        lines += [f"  assumes: {text}" for text in self.assumptions]
        if plan := list(plan_lines(self.entries)):
            lines += ["", "To settle this, fill in these lines of a plan:", *plan]
        return "\n".join(lines)


@lru_cache(maxsize=1 << 12)
def show_name(name: str) -> str:
    return demangle(name.encode())


def show_names(text: str) -> str:
    return MANGLED.sub(lambda match: show_name(match[0]), text)


def show_bound(size: int | None) -> str:
    return "unbounded" if size is None else f"at most {size} bytes"


def show_chain(chain: Iterable[ChainStep]) -> list[str]:
    lines = []
    for link, repeats in groupby(chain):
        count = len(list(repeats))
        times = f" ({count} times {link.bytes})" if count > 1 else ""
        lines.append(f"{count * link.bytes:>7}  {show_name(link.name)}{times}")
    if len(lines) > LONGEST_CHAIN_SHOWN:
        half = LONGEST_CHAIN_SHOWN // 2
        lines[half:-half] = [f"{'':>7}  ({len(lines) - 2 * half} more)"]
    return lines


def plan_lines(entries: Iterable[EntryBound]) -> Iterator[str]:
    tables: dict[str, dict[str, str]] = {}
    for entry in entries:
        for function, _, table, placeholder in entry.obstacles:
            tables.setdefault(table, {})[function] = placeholder
    for heading, rows in tables.items():
        yield f"[stack.{heading}]"
        for function, placeholder in rows.items():
            yield f"{toml_key(function)} = {placeholder}"


def toml_key(name: str) -> str:
    import json  # A link that checks its stack has no other use for it.

    return name if re.fullmatch(r"\w+", name, re.A) else json.dumps(name)
