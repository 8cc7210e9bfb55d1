"""What the call graph needs to know about one function."""

from collections.abc import Collection

from fitlink.stack.frames.operations import SAME_MODE
from fitlink.stack.frames.values import Value
from fitlink.stack.hints import Literal, NamedTuple, Protocol, TypeAlias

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


class Summary:
    def __init__(self, frame: int = 0, preserved: frozenset[str] = frozenset()) -> None:
        self.frame = frame
        self.sites: list[Site] = []
        self.problems: list[FrameProblem] = []
        # The largest size of each variable array, by where it is made. The frame has room for it.
        self.arrays: dict[int, int] = {}
        self.remarks: list[str] = []
        self.returns = True
        self.preserved = preserved
        # The arguments that are called, or that lead to something that is.
        self.called_arguments: frozenset[str] = frozenset()
        self.constants: set[int] = set()
        self.new_stacks: set[int] = set()
        self.trap_vectors: set[int] = set()
        # Where it moves a Cortex-M's vectors. None is anywhere, or a write to the table in use.
        self.vector_tables: set[int | None] = set()
        # The functions whose addresses it stores outside its frame, each with the place if known.
        self.stored_functions: set[tuple[int, int | None]] = set()
        self.stores: dict[Key, list[Store]] = {}  # By block.
        self.uses_floating_point = False
        self.process_stack = 0
        self.returns_twice = False
        # It loads the stack pointer only to go back to where that was saved, as `longjmp` does.
        self.resumes = False
        self.has_exit = True
        # On Arm's A and R profiles: its pushes' depth in each mode, and where it puts each stack.
        self.mode_frames: dict[int, int] = {}
        self.stack_tops: set[tuple[int, int]] = set()
        self.switch_modes: set[int] = set()  # Those in which it loads any other.
        self.exit_modes = SAME_MODE
        self.enables_interrupts: int | None = None  # Where it does so.
        self.ends_exception = False
        self.blocks: dict[Key, Block] = {}  # The first is the entry.

    def with_frame(self, frame: int, remark: str) -> "Summary":
        """A copy whose frame is larger, and whose calls are all deeper by as much."""
        other = Summary()
        vars(other).update(vars(self))
        other.sites = [one._replace(depth=one.depth + frame - self.frame) for one in self.sites]
        other.frame, other.remarks = frame, [*self.remarks, remark]
        return other

    def direct_callees(self) -> list[int]:
        return [site.target for site in self.sites if isinstance(site.target, int)]

    def switches_stack(self) -> bool:
        return any(problem.kind == "switch" for problem in self.problems)


class SummarySource(Protocol):
    """Where summaries come from: decoded code, or a compiler's records."""

    arguments: tuple[str, ...]

    def __getitem__(self, start: int) -> Summary: ...


def called_from(source: SummarySource, starts: Collection[int]) -> set[int]:
    """These functions, and all that they lead to by direct calls."""
    found, pending = set(starts), list(starts)
    while pending:
        callees = set(source[pending.pop()].direct_callees()) - found
        found |= callees
        pending += callees
    return found
