"""The few operations that every instruction set is lowered to.

They keep what bears on the stack pointer and on where control goes. An operand is a register's
name or a constant. What an instruction does beyond them becomes `Clobber`, which makes the
registers that it may write unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from fitlink.stack.hints import Any, Literal, NamedTuple, TypeAlias

Number: TypeAlias = int  # Of any size, so a function that a .pxd declares takes it as an object.
Operand: TypeAlias = str | int
Operator: TypeAlias = Literal["+", "-", "*", "&", "|", "<<", ">>", "either", "extend", "truncate"]
# Of unsigned numbers, unless it says otherwise. A condition that bounds nothing is "".
Relation: TypeAlias = Literal["<", "<=", ">", ">=", "==", "!=", "signed <=", "signed >", ""]
OPPOSITES: dict[Relation, Relation] = {
    "<": ">=",
    ">=": "<",
    ">": "<=",
    "<=": ">",
    "==": "!=",
    "!=": "==",
    "signed <=": "signed >",
    "signed >": "signed <=",
    "": "",
}

SP = "sp"
# Registers that no processor has, for the parts of one instruction.
SCRATCH = "scratch"
ADDRESS = "address"
# On Arm's A and R profiles: the status that a return from an exception restores, and in place of
# a mode's number, whichever the function was entered in.
SAVED_STATUS = "spsr"
AS_ENTERED = 0
SAME_MODE = frozenset([AS_ENTERED])


class Record:
    """A value that does not change. It equals another of its class whose fields are equal."""

    def fields(self) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])  # type: ignore[attr-defined]

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        record: Record = other
        return self.fields() == record.fields()

    def __hash__(self) -> int:
        return hash(self.fields())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields())

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.fields()}"


class Copy(Record):
    __match_args__ = ("target", "source", "may_be_address")

    def __init__(self, target: str, source: Operand, may_be_address: bool = True) -> None:
        self.target, self.source, self.may_be_address = target, source, may_be_address


class Compute(Record):
    """`extend` (with sign) and `truncate` keep the low `right` bits; `either` picks one operand."""

    __match_args__ = ("target", "left", "operator", "right")

    def __init__(self, target: str, left: Operand, operator: Operator, right: Operand) -> None:
        self.target, self.left, self.operator, self.right = target, left, operator, right


class Load(Record):
    __match_args__ = ("target", "base", "offset", "size", "signed", "literal")

    def __init__(
        self,
        target: str,
        base: Operand,
        offset: Operand,
        size: int,
        signed: bool = False,
        literal: bool = False,
    ) -> None:
        # A `literal` is from a pool among the code, which is constant even in RAM.
        self.target, self.base, self.offset = target, base, offset
        self.size, self.signed, self.literal = size, signed, literal


class Store(Record):
    __match_args__ = ("source", "base", "offset", "size")

    def __init__(self, source: Operand | None, base: Operand, offset: Operand, size: int) -> None:
        self.source, self.base, self.offset, self.size = source, base, offset, size


class Clobber(Record):
    __match_args__ = ("targets", "sources")

    def __init__(self, targets: tuple[str, ...], sources: tuple[str, ...] = ()) -> None:
        self.targets, self.sources = targets, sources


class Compare(Record):
    """Set the flags: from two operands, or with none, to something unknown."""

    __match_args__ = ("left", "right")

    def __init__(self, left: Operand | None = None, right: Operand | None = None) -> None:
        self.left, self.right = left, right


class Assume(Record):
    """Go on only if the flags say so."""

    __match_args__ = ("relation",)

    def __init__(self, relation: Relation) -> None:
        self.relation = relation


class Branch(Record):
    """Jump or go on, by the flags."""

    __match_args__ = ("target", "relation")

    def __init__(self, target: int, relation: Relation = "") -> None:
        self.target, self.relation = target, relation


class Jump(Record):
    __match_args__ = ("target", "returns")

    def __init__(self, target: Operand, returns: bool = False) -> None:
        # If it `returns`, it was written as a return, so it is one unless the target is known.
        self.target, self.returns = target, returns


class Call(Record):
    __match_args__ = ("target", "link")

    def __init__(self, target: Operand, link: str) -> None:
        self.target, self.link = target, link


class Trap(Record):
    """Ask the system or a debugger for a service, which may never come back."""

    __match_args__ = ("results",)

    def __init__(self, results: tuple[str, ...] = ()) -> None:
        self.results = results


class Stop(Record):
    """Go no further. With a `problem`, that is because the instruction is not understood."""

    __match_args__ = ("problem",)

    def __init__(self, problem: str = "") -> None:
        self.problem = problem


class Signal(Record):
    """Something that matters to interrupts."""

    __match_args__ = ("kind", "register")

    def __init__(
        self,
        kind: Literal[
            "floating-point",
            "trap-vector",
            "trap-return",
            "process-stack",
            "non-secure",
            "status",
            "mode",
            "interrupts",
            "exception-return",
        ],
        register: str = "",
    ) -> None:
        self.kind, self.register = kind, register


Operation: TypeAlias = (
    Copy
    | Compute
    | Load
    | Store
    | Clobber
    | Compare
    | Assume
    | Branch
    | Jump
    | Call
    | Trap
    | Stop
    | Signal
)
Path: TypeAlias = tuple[Operation, ...]

FORGET_FLAGS = Compare()


class Instruction(Record):
    """One instruction, or one block of conditional ones, with each way that it can go."""

    __match_args__ = ("address", "end", "paths")

    def __init__(self, address: int, end: int, paths: tuple[Path, ...]) -> None:
        self.address, self.end, self.paths = address, end, paths


# The paths of an instruction that assemblers pad with.
PADDING: tuple[Path, ...] = ((),)


class Decoder(NamedTuple):
    """A decoder, and the calling convention that goes with it."""

    decode: Callable[[bytes, int], Iterable[Instruction]]
    word: int
    link: str
    arguments: tuple[str, ...]
    preserved: frozenset[str]
    temporaries: tuple[str, ...]
    pushed_by_call: int = 0
    red_zone: int = 0
    decode_arm: Callable[[bytes, int], Iterable[Instruction]] | None = None  # If it has Arm state.
    numbered: Sequence[str] = ()  # The registers, in the order that DWARF gives them.


def signed(value: Number, bits: Number) -> Number:
    """The low `bits` of a value, read as two's complement."""
    if not value >> bits - 1:
        return value
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half
