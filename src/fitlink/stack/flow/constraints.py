"""What one function does with addresses, as relations between its numbered variables."""

from typing import Literal, NamedTuple, TypeAlias

from fitlink.stack.dataflow.lifetimes import Moment
from fitlink.stack.flow.regions import Place

# A function's first variables are its arguments in registers, then where its other arguments lie,
# then its results, then what traps and saved contexts hand over, then its other registers on entry.
ARGUMENTS = range(9)
STACK_ARGUMENTS = ARGUMENTS[-1]
RESULTS = range(9, 13)
HANDED = 13
INHERITED = 14
THREAD = 15  # What the registers that all functions share may hold.
NUMERIC = 16  # It holds no address, and is the origin of numbers.
FIRST_FREE = 17
# A "possible" array becomes likely if nothing else fills it or reads it. A "remote" one never does.
Odds: TypeAlias = Literal["likely", "possible", "remote"]


class Step(NamedTuple):
    """`target` holds `source + offset + stride * n`, with a `span` as a place has."""

    target: int
    source: int
    offset: int = 0
    stride: int = 0
    span: int = 0


class Difference(NamedTuple):
    """`target` holds `source - other`, which is an address only if `other` is a number."""

    target: int
    source: int
    other: int


class Operand(NamedTuple):
    """The variables that a value may be a copy of, and the sums that it may be the result of."""

    variables: list[int]
    origins: list[int]
    is_copy: bool  # It is nothing but one of the variables.


class Sum(NamedTuple):
    """`target` stands for a result that belongs to no object, if none of these operands does."""

    target: int
    operands: tuple[Operand, ...]
    has_base: bool  # Another operand is an address that offsets may be counted from.
    is_step: bool  # It only moves an operand by a constant, goes back from it, or aligns it.
    is_tag: bool  # It does that only in the lowest two bits.
    is_in_bytes: bool  # It adds a count of bytes, and not of elements.


class Access(NamedTuple):
    """A load into `value`, or a store of it."""

    address: int
    value: int
    size: int
    is_store: bool
    # A function's own use of a slot in its frame. The reader has matched these with each other.
    is_direct: bool = False
    site: int = 0
    is_copy: bool = False  # It is one half of what may be a loop that copies memory.
    piece: int = 0  # Takes the place of `value` where what is loaded is known not to be text.


class Call(NamedTuple):
    site: int
    callee: int | None
    pointer: int  # The variable that is called, if there is no callee.
    arguments: tuple[tuple[int, int], ...]  # The callee's variable, and the caller's.
    results: tuple[int, ...]
    size: int | None = None  # The third argument, if that is one known number.
    unlike: int | None = None  # A function that the pointer was just found not to be.


class Constraints:
    def __init__(self) -> None:
        self.variables = FIRST_FREE
        # A variable, and a function or a place that it holds.
        self.addresses: list[tuple[int, int | Place]] = []
        # A variable, another array that its index may be meant for, and the odds of that.
        self.neighbours: list[tuple[int, Place, Odds]] = []
        self.in_frame: list[Step] = []  # The source of each is the frame.
        self.moments: dict[int, Moment] = {}  # When the targets of those are used, if it is known.
        self.unknown: list[int] = []
        self.steps: list[Step] = []
        self.carries: list[tuple[int, int]] = []  # A target is a number made from a source.
        self.differences: list[Difference] = []
        self.accesses: list[Access] = []
        self.examined = NUMERIC  # It holds the addresses that are compared, or taken apart.
        self.sums: list[Sum] = []
        self.origins: list[tuple[int, int]] = []  # A target may be the result of a source.
        self.pieces: list[Access] = []  # The stores of less than a word.
        self.calls: list[Call] = []
        self.uses_process_stack = False
        self.calls_inherited = False
        self.known_left_out: list[int] = []  # The library's functions beneath code that cannot run.

    def size(self) -> int:
        return len(self.steps) + len(self.accesses) + len(self.addresses) + 8 * len(self.calls)
