"""The blocks of one function: the state that each begins in, and what walking it found."""

from __future__ import annotations

from _heapq import heappop, heappush

import cython
from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.state import State

from fitlink.stack.frames.operations import Number
from fitlink.stack.frames.summary import (
    UNKNOWN_DEPTH,
    Block,
    FrameProblem,
    Key,
    Site,
    Store,
    Summary,
)
from fitlink.stack.frames.values import Value

# More depths than this at one address mean a loop that keeps pushing, unless it probes the stack.
MOST_DEPTHS = 32
MOST_PROBES = 4096


class WalkedBlock:
    """It has what its latest walk found, which covers all that earlier walks did."""

    def __init__(self, key: Key, state: State) -> None:
        self.key, self.state = key, state
        self.is_queued = self.is_walked = False
        self.sites: list[Site] = []
        self.problems: list[FrameProblem] = []
        self.kept_on_return: list[set[str]] = []
        self.unresolved_jumps: list[State] = []
        self.switches: list[State] = []
        self.stores: list[Store] = []
        self.exits: list[tuple[int, Key]] = []
        self.constants: set[int] = set()
        self.last = 0  # The address of the instruction that the walk has come to.
        self.uses_other_stack = False
        # Since the stack pointer last moved: the address of a variable array, and its largest size.
        self.array: Value = None
        self.array_size = 0
        # Whether that took an empty stack to a constant, and its problem if to a foreign word.
        self.has_new_stack = False
        self.foreign_switch: FrameProblem | None = None

    def forget(self) -> None:
        del self.sites[:], self.problems[:], self.kept_on_return[:], self.unresolved_jumps[:]
        del self.switches[:], self.stores[:], self.exits[:]
        self.constants.clear()
        self.array, self.array_size, self.foreign_switch = None, 0, None
        self.uses_other_stack = self.has_new_stack = False


class Blocks:
    """A block is walked again whenever its state has grown, the lowest address first."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.by_key: dict[Key, WalkedBlock] = {}
        self.depths: dict[int, set[int]] = {}  # By address.
        self.pending: list[Key] = []
        self.walked: list[WalkedBlock] = []  # In the order of their first walks.
        self.hidden: set[int] = set()  # Where only a computed jump or the unwinder leads.

    def add(self, key: Key, state: State, has_bound: cython.bint) -> cython.bint:
        """Cover one more way into a block. False if its address has had too many depths."""
        block: WalkedBlock | None = self.by_key.get(key)
        if block is None:
            if key[1] != UNKNOWN_DEPTH and self.has_too_many_depths(key[0], key[1], has_bound):
                return False
            block = self.by_key[key] = WalkedBlock(key, state.copy())
            block.state.compared = None
        elif not block.state.absorb(state):
            return True
        if not block.is_queued:
            block.is_queued = True
            heappush(self.pending, key)
        return True

    def has_too_many_depths(
        self, address: Number, depth: Number, has_bound: cython.bint
    ) -> cython.bint:
        depths: set[int] = self.depths.setdefault(address, set())
        depths.add(depth)
        if not has_bound:  # Only the callees are wanted.
            return len(depths) > 1
        return len(depths) > (MOST_PROBES if self.context.probes_stack else MOST_DEPTHS)

    def take(self) -> WalkedBlock:
        """The next of those that are pending, ready to be walked."""
        block: WalkedBlock = self.by_key[heappop(self.pending)]
        if block.is_walked:
            block.forget()
        else:
            self.walked.append(block)
        block.is_queued, block.is_walked = False, True
        self.context.constants, self.context.stores = block.constants, block.stores
        return block

    def unresolved_jumps(self) -> list[State]:
        block: WalkedBlock
        found: list[State] = []
        for block in self.walked:
            found += block.unresolved_jumps
        return found

    def summarize(self, summary: Summary) -> None:
        """Add what the blocks found, and what follows about the ways out of the function."""
        sites: list[Site] = []
        exits: list[set[str]] = []
        constants: set[int] = summary.constants
        block: WalkedBlock
        for key in sorted(self.by_key):
            block = self.by_key[key]
            sites += block.sites
            exits += block.kept_on_return
            constants |= block.constants
            if block.problems:
                summary.problems += block.problems
            if block.uses_other_stack:
                summary.resumes = False
        summary.sites = list(dict.fromkeys(sites))
        for block in self.walked:
            summary.blocks[block.key] = Block(block.last, block.exits, block.key[0] in self.hidden)
            if block.stores:
                summary.stores[block.key] = block.stores
        doubts = [one for one in summary.problems if not (summary.resumes and one.kind == "switch")]
        summary.has_exit, summary.returns = bool(exits), bool(exits or doubts)
        kept = set.intersection(*exits) if exits and not summary.problems else set()
        summary.preserved = self.context.machine.preserved | kept
