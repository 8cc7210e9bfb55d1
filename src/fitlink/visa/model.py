"""A vISA object as plain records. Its file header is taken apart; its bodies stay as bytes.

Kernels and functions are *units*: each has a body, and relocation tables that map the numbers its
body uses to positions in the file's tables of variables and functions. No body holds a file
offset, so the records hold none either, and the writer is free to put each body anywhere.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

MAGIC = b"CISA"
U8, U16, U32 = 1, 2, 4

# The name and size of each element type, by its code.
_TYPES = (
    *(("ud", 4), ("d", 4), ("uw", 2), ("w", 2), ("ub", 1), ("b", 1), ("df", 8), ("f", 4)),
    *(("v", 4), ("vf", 4), ("bool", 1), ("uq", 8), ("uv", 4), ("q", 8), ("hf", 2), ("bf", 2)),
)
# The bytes that each alignment code stands for. 5 and 6 are one register and two.
ALIGNMENTS = (1, 2, 4, 8, 16, 32, 64, 32, 64, 128)


class VisaVersion(NamedTuple):
    """A version of the format, which fixes the width in bytes of three kinds of field."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def name_width(self) -> int:
        """The length of a kernel's or function's name."""
        return U16 if self >= (3, 7) else U8

    @property
    def index_width(self) -> int:
        """An index or count of a body's strings or general variables."""
        return U32 if self >= (3, 4) else U16

    @property
    def input_width(self) -> int:
        """The count of a kernel's inputs."""
        return U32 if self >= (3, 5) else U8


VERSIONS = (
    *(VisaVersion(3, minor) for minor in range(9)),
    *(VisaVersion(4, minor) for minor in range(3)),
)


class Linkage(IntEnum):
    EXTERN = 0
    STATIC = 1
    GLOBAL = 2


# Each is a number that a body uses (symbolic), and the table position it stands for (resolved).
Relocations = tuple[tuple[int, int], ...]


class Acyclic(Struct, gc=False):
    """A record that is never part of a cycle, and so is hidden from the garbage collector.

    A large link holds a million records and tuples. As ordinary objects and lists, they would
    cost about as much in the collector's visits as the link itself does.
    """


class Body(Acyclic):
    """The bytes of a kernel or function, and what a linker needs to know of them."""

    data: bytes
    strings_at: tuple[int, int]
    # For each string, whether it names the unit itself, a declaration or an attribute.
    declared: bytes
    # The symbolic numbers of the file-scope variables that the body's own variables alias.
    aliased: tuple[int, ...]
    predicate_count: int
    inputs_offset: int
    # The string index of each attribute's name, and its value.
    attributes: tuple[tuple[int, bytes], ...]
    # None in a stripped kernel, whose only code is its GEN binaries.
    code_at: tuple[int, int] | None

    def strings(self) -> list[bytes]:
        return self.data[slice(*self.strings_at)].split(b"\0")[:-1]

    def code(self) -> bytes:
        return self.data[slice(*self.code_at)] if self.code_at else b""

    def has_flag(self, name: bytes) -> bool:
        """Whether a true-or-false attribute is set. One with no value is true."""
        strings = self.strings()
        return any(
            strings[index] == name and (not value or any(value)) for index, value in self.attributes
        )


class GenBinary(Acyclic):
    """A kernel's machine code for one platform, compiled in advance."""

    platform: int
    code: bytes


class Kernel(Acyclic):
    name: bytes
    body: Body
    variables: Relocations
    functions: Relocations
    binaries: tuple[GenBinary, ...]


class Function(Acyclic):
    """A function's definition or, with no body, the declaration of an extern one."""

    name: bytes
    linkage: Linkage
    body: Body | None
    variables: Relocations
    functions: Relocations


class Variable(Acyclic):
    """A file-scope variable. It lives in registers, and has no initial value."""

    name: bytes
    linkage: Linkage
    properties: int
    elements: int

    @property
    def type(self) -> str:
        return _TYPES[self.properties & 0xF][0]

    @property
    def size(self) -> int:
        return _TYPES[self.properties & 0xF][1] * self.elements

    @property
    def alignment(self) -> int:
        return ALIGNMENTS[self.properties >> 4]


class Object(Acyclic):
    version: VisaVersion
    kernels: list[Kernel]
    variables: list[Variable]
    functions: list[Function]

    def units(self) -> list[Kernel | Function]:
        return [*self.kernels, *self.functions]

    def has_relocations(self) -> bool:
        return any(unit.variables or unit.functions for unit in self.units())

    def is_index_style(self) -> bool:
        """Whether callees are named by table position. The version does not settle it."""
        return (
            bool(self.variables)
            or self.has_relocations()
            or any(f.linkage != Linkage.EXTERN or f.body is None for f in self.functions)
        )
