"""What the call graph needs to know about one function."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from fitlink.stack.frames.operations import SAME_MODE
from fitlink.stack.frames.values import Value

ProblemKind = Literal["frame", "switch", "code", "call", "hidden call", "import"]
# A block is told apart by its address, its depth, and the call that a helper will return to.
Key: TypeAlias = tuple[int, int, int]
UNKNOWN_DEPTH = -(1 << 62)


class Site(NamedTuple):
    """A call or a tail call, made with `depth` bytes of the caller's on the stack."""

    address: int
    depth: int
    target: Value  # A plain `int` is the address of code, and never a pointer to be checked.
    arguments: tuple[Value, ...] = ()
    stacked: tuple[Value, ...] = ()  # The first words on the stack, where further arguments go.
    modes: frozenset[int] = SAME_MODE


class Store(NamedTuple):
    """A word that is put outside the frame, and that may be the address of a function."""

    address: int
    register: str
    value: Value
    place: Value


class FrameProblem(NamedTuple):
    """A reason why a function has no bound."""

    kind: ProblemKind
    address: int
    text: str


class Block(NamedTuple):
    """A run of instructions, and the blocks that follow each of them, by its address."""

    last: int
    exits: list[tuple[int, Key]]
    is_hidden: bool  # Only a computed jump or the unwinder leads here.


@dataclass
class Summary:
    frame: int = 0
    sites: list[Site] = field(default_factory=list)
    problems: list[FrameProblem] = field(default_factory=list)
    # The largest size of each variable array, by where it is made. The frame has room for it.
    arrays: dict[int, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    returns: bool = True
    preserved: frozenset[str] = frozenset()
    # The arguments that are called, or that lead to something that is.
    called_arguments: frozenset[str] = frozenset()
    constants: set[int] = field(default_factory=set)
    new_stacks: set[int] = field(default_factory=set)
    trap_vectors: set[int] = field(default_factory=set)
    # Where it moves a Cortex-M's vector table. None is anywhere, or a write to the table in use.
    vector_tables: set[int | None] = field(default_factory=set)
    # The functions whose addresses it stores outside its frame, each with the place if known.
    stored_functions: set[tuple[int, int | None]] = field(default_factory=set)
    stores: dict[Key, list[Store]] = field(default_factory=dict)  # By block.
    uses_floating_point: bool = False
    process_stack: int = 0
    returns_twice: bool = False
    # It loads the stack pointer only to go back to where that was saved, as `longjmp` does.
    resumes: bool = False
    has_exit: bool = True
    # On Arm's A and R profiles: the depth of its pushes in each mode, and where it puts each stack.
    mode_frames: dict[int, int] = field(default_factory=dict)
    stack_tops: set[tuple[int, int]] = field(default_factory=set)
    switch_modes: set[int] = field(default_factory=set)  # Those in which it loads any other.
    exit_modes: frozenset[int] = SAME_MODE
    enables_interrupts: int | None = None  # Where it does so.
    ends_exception: bool = False
    blocks: dict[Key, Block] = field(default_factory=dict)  # The first is the entry.

    def direct_callees(self) -> list[int]:
        return [site.target for site in self.sites if isinstance(site.target, int)]

    def switches_stack(self) -> bool:
        return any(problem.kind == "switch" for problem in self.problems)


class SummarySource(Protocol):
    """Where summaries come from: decoded code, or a compiler's records."""

    arguments: tuple[str, ...]

    def __getitem__(self, start: int) -> Summary: ...
