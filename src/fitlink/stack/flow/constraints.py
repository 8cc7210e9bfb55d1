"""What one function does with addresses, as relations between its numbered variables."""

from typing import Literal, NamedTuple, TypeAlias

from fitlink.stack.flow.regions import Place

# A function's first variables are its arguments in registers, then where its other arguments lie,
# then its results, then what traps and saved contexts hand over, then its other registers on entry.
ARGUMENTS = range(9)
STACK_ARGUMENTS = ARGUMENTS[-1]
RESULTS = range(9, 13)
HANDED = 13
INHERITED = 14
THREAD = 15  # What the registers that all functions share may hold.
FIRST_FREE = 16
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
        self.unknown: list[int] = []
        self.steps: list[Step] = []
        self.carries: list[tuple[int, int]] = []  # A target is a number made from a source.
        self.differences: list[Difference] = []
        self.accesses: list[Access] = []
        self.calls: list[Call] = []
        self.uses_process_stack = False
        self.calls_inherited = False
