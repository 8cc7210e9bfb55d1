"""The few operations that every instruction set is lowered to.

They keep what bears on the stack pointer and on where control goes. An operand is a register's
name or a constant. What an instruction does beyond them becomes `Clobber`, which makes the
registers that it may write unknown.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeAlias

Operand: TypeAlias = str | int
Operator: TypeAlias = Literal["+", "-", "*", "&", "|", "<<", ">>", "either", "extend", "truncate"]
# Of unsigned numbers, unless it says otherwise. A condition that bounds nothing is "".
Relation: TypeAlias = Literal["<", "<=", ">", ">=", "==", "!=", "signed <=", "signed >", ""]

SP = "sp"
# Registers that no processor has, for the parts of one instruction.
SCRATCH = "scratch"
ADDRESS = "address"


class Copy(NamedTuple):
    target: str
    source: Operand
    may_be_address: bool = True


class Compute(NamedTuple):
    """`extend` (with sign) and `truncate` keep the low `right` bits; `either` picks one operand."""

    target: str
    left: Operand
    operator: Operator
    right: Operand


class Load(NamedTuple):
    target: str
    base: Operand
    offset: Operand
    size: int
    signed: bool = False
    literal: bool = False  # From a pool among the code, which is constant even in RAM.


class Store(NamedTuple):
    source: Operand | None
    base: Operand
    offset: Operand
    size: int


class Clobber(NamedTuple):
    targets: tuple[str, ...]
    sources: tuple[str, ...] = ()


class Compare(NamedTuple):
    """Set the flags: from two operands, or with none, to something unknown."""

    left: Operand | None = None
    right: Operand | None = None


class Branch(NamedTuple):
    """Jump or go on, by the flags."""

    target: int
    relation: Relation = ""


class Jump(NamedTuple):
    target: Operand
    returns: bool = False  # Written as a return, so it is one unless the target is known.


class Call(NamedTuple):
    target: Operand
    link: str


class Trap(NamedTuple):
    """Ask the system or a debugger for a service, which may never come back."""

    results: tuple[str, ...] = ()


class Stop(NamedTuple):
    """Go no further. With a `problem`, that is because the instruction is not understood."""

    problem: str = ""


class Signal(NamedTuple):
    """Something that matters to interrupts."""

    kind: Literal["floating-point", "trap-vector", "trap-return", "process-stack", "non-secure"]
    register: str = ""


Operation: TypeAlias = (
    Copy | Compute | Load | Store | Clobber | Compare | Branch | Jump | Call | Trap | Stop | Signal
)
Path: TypeAlias = tuple[Operation, ...]

FORGET_FLAGS = Compare()


class Instruction(NamedTuple):
    """One instruction, or one block of conditional ones, with each way that it can go."""

    address: int
    end: int
    paths: tuple[Path, ...]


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


def signed(value: int, bits: int) -> int:
    """The low `bits` of a value, read as two's complement."""
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half
