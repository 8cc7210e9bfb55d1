"""A plan as Python objects. The fields are the keys of a plan file, and `None` is a key left out.

`load_plan` checks a plan, whatever it was made from, and returns it with every size an integer.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from fitlink.plan import values
from fitlink.plan.values import record_of, table_of

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Memory:
    """A range of addresses, in equal banks. With no size, its lowest peak is sought."""

    origin: values.Size | None = None
    size: values.Size | None = None
    banks: values.Count | None = None
    holds: values.Contents | None = None
    preset: values.Preset | None = None
    tile: values.Position | None = None


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """What may be asked of anything that is placed. Addresses include the memory's origin."""

    memory: values.Name | None = None
    align: values.Alignment | None = None
    address: values.Size | None = None
    min_address: values.Size | None = None
    banks: values.Banks | None = None
    apart_from: values.Names = ()


@dataclass(frozen=True, kw_only=True)
class Buffer(Constraints):
    size: values.Size
    live: values.Lifetime | None = None
    section: values.Name | None = None  # It is room for these input sections, and not a symbol.
    stack: values.Flag = False  # It is the stack of another core, whose tile it lies in.


@dataclass(frozen=True, kw_only=True)
class Stack(Constraints):
    """Where the stack may lie, and the facts about it that the code cannot show."""

    size: values.Size | None = None
    max: values.Size | None = None
    margin: values.Size = 0
    fill: values.Flag = False
    entries: values.Names = ()
    calls: values.Calls = field(default_factory=dict)
    recursion: values.Counts = field(default_factory=dict)
    frames: values.Sizes = field(default_factory=dict)
    priorities: values.Integers = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Checksum:
    """A sum to store at a symbol. A limit that is left out is that of the image."""

    algorithm: values.Algorithm
    start: values.Place | None = None
    end: values.Place | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    version: values.Count = FORMAT_VERSION
    effort: values.Count | None = None
    memory: Annotated[Mapping[str, Memory], table_of(record_of(Memory))] = field(
        default_factory=dict
    )
    buffer: Annotated[Mapping[str, Buffer], table_of(record_of(Buffer, "size"))] = field(
        default_factory=dict
    )
    stack: Annotated[Stack, record_of(Stack)] | None = None
    checksum: Annotated[Mapping[str, Checksum], table_of(record_of(Checksum, "algorithm"))] = field(
        default_factory=dict
    )
    gap_fill: values.Byte | None = None
    path: str = field(default="", compare=False)  # For diagnostics; not a key.
