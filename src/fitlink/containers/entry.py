"""What every kind of container is read into: entries, and the bounded view they are read from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import LinkError, error

if TYPE_CHECKING:
    from fitlink.files import Buffer

UNKNOWN = "unknown"  # The architecture of an entry that is not understood.


class Origin(NamedTuple):
    """Where a container lies. `offset` counts from its section, or else from its file."""

    file: str
    section: str = ""
    offset: int = 0

    def __str__(self) -> str:
        if self.section:
            return f"{self.file}:({self.section}+{self.offset:#x})"
        return f"{self.file}+{self.offset:#x}" if self.offset else self.file

    def damaged(self, problem: str) -> LinkError:
        message = f"damaged container: {problem}"
        return error("damaged-container", message, place=str(self), offset=self.offset)


class Entry(NamedTuple):
    """The code for one target. `read()` returns it, and only then is it decompressed."""

    format: str  # "hip", "cuda" or "llvm"
    target: str  # A bundle's id, or nvcc's name for the code: sm_90a, compute_90, lto_90.
    architecture: str  # gfx90a:xnack+, sm_90a, host...
    size: int
    stored: int  # Its bytes in the file. A compressed bundle is shared out in proportion to size.
    compression: str | None
    origin: Origin
    read: Callable[[], Buffer]


class Cost(NamedTuple):
    architecture: str
    section: str
    entries: int
    size: int
    stored: int


def costs(entries: Iterable[Entry]) -> list[Cost]:
    """Add up each architecture in each section, the largest first.

    largest = containers.costs(containers.read("libkernels.so"))[0]
    """
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.architecture, entry.origin.section), []).append(entry)
    totals = [
        Cost(*key, len(group), sum(one.size for one in group), sum(one.stored for one in group))
        for key, group in groups.items()
    ]
    return sorted(totals, key=lambda cost: (-cost.stored, cost))


class ContainerView(NamedTuple):
    """The bytes from a container's start onwards. Reading past them is reported as damage."""

    data: memoryview
    origin: Origin

    def take(self, offset: int, size: int, what: str) -> memoryview:
        if offset + size > len(self.data):
            raise self.origin.damaged(
                f"{what} ends at byte {offset + size}, but there are only {len(self.data)}"
            )
        return self.data[offset : offset + size]

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[int, ...]:
        return layout.unpack(self.take(offset, layout.size, what))

    def first(self, size: int, what: str) -> ContainerView:
        return ContainerView(self.take(0, size, what), self.origin)


def wrong_code(target: str, problem: str) -> LinkError:
    return error("wrong-code", f"the code for {target} {problem}", target=target)


def printable(name: Buffer) -> str:
    """Decode a name from a container so that it holds no escape sequence for a terminal."""
    return bytes(name).decode("latin-1").encode("unicode_escape").decode()
