"""A plan as Python objects. The fields are the keys of a plan file, and `None` is a key left out.

`load_plan` checks a plan, whatever it was made from, and returns it with every size an integer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fitlink.plan.values import (
    Alignment,
    Banks,
    Contents,
    Count,
    Flag,
    Lifetime,
    Name,
    Names,
    Position,
    Preset,
    Size,
    list_of,
    read_count,
    read_integer,
    read_name,
    read_size,
    record_of,
    table_of,
)

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Memory:
    """A range of addresses, in equal banks. With no size, its lowest peak is sought."""

    origin: Size | None = None
    size: Size | None = None
    banks: Count | None = None
    holds: Contents | None = None
    preset: Preset | None = None
    tile: Position | None = None


@dataclass(frozen=True, kw_only=True)
class Placed:
    """What may be asked of anything that is placed. Addresses include the memory's origin."""

    memory: Name | None = None
    align: Alignment | None = None
    address: Size | None = None
    min_address: Size | None = None
    banks: Banks | None = None
    apart_from: Names = ()


@dataclass(frozen=True, kw_only=True)
class Buffer(Placed):
    size: Size
    live: Lifetime | None = None
    section: Name | None = None  # It is room for these input sections, and not a symbol.
    stack: Flag = False  # It is the stack of another core, whose tile it lies in.


@dataclass(frozen=True, kw_only=True)
class Stack(Placed):
    """Where the stack may lie, and the facts about it that the code cannot show."""

    size: Size | None = None
    max: Size | None = None
    margin: Size = 0
    fill: Flag = False
    entries: Names = ()
    calls: Annotated[Mapping[str, Sequence[str]], table_of(list_of(read_name))] = field(
        default_factory=dict
    )
    recursion: Annotated[Mapping[str, int], table_of(read_count)] = field(default_factory=dict)
    frames: Annotated[Mapping[str, int], table_of(read_size)] = field(default_factory=dict)
    priorities: Annotated[Mapping[str, int], table_of(read_integer)] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Plan:
    version: Count = FORMAT_VERSION
    effort: Count | None = None
    memory: Annotated[Mapping[str, Memory], table_of(record_of(Memory))] = field(
        default_factory=dict
    )
    buffer: Annotated[Mapping[str, Buffer], table_of(record_of(Buffer, "size"))] = field(
        default_factory=dict
    )
    stack: Annotated[Stack, record_of(Stack)] | None = None
    path: str = field(default="", compare=False)  # For diagnostics; not a key.
