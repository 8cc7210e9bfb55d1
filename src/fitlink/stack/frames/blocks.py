"""The blocks of one function: the state that each begins in, and what walking it found."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.hashing import HashTable, first_slot, make_room, next_slot
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Index, u64
from cython.cimports.fitlink.stack.frames.blocks import STACKED_ARGUMENTS, KeyRef, KeyRow, KeyVector
from cython.cimports.fitlink.stack.frames.context import Context, Findings, SiteRef, StoreRef
from cython.cimports.fitlink.stack.frames.rows import ValueRef, mode_set
from cython.cimports.fitlink.stack.frames.state import State, move_bytes
from cython.cimports.fitlink.stack.frames.steps import hash_address

from fitlink.stack.frames.summary import (
    Block,
    FrameProblem,
    Key,
    Site,
    Store,
    Summary,
)

# More depths than this at one address mean a loop that keeps pushing, unless it probes the stack.
MOST_DEPTHS = cython.declare(Index, 32)
MOST_PROBES = cython.declare(Index, 4096)


class WalkedBlock:
    """It has what its latest walk found, which covers all that earlier walks did."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.row: KeyRow
        self.key: Key
        self.is_queued = self.is_walked = False
        self.is_first_at_depth: cython.bint = False  # Of those at its address.
        self.found: Findings
        self.problems: tuple[FrameProblem, ...] = ()
        self.unresolved_jumps: tuple[State, ...] = ()
        self.switches: tuple[State, ...] = ()
        # Whether it leaves the function, and the registers that are then as they were on entry.
        self.has_exit, self.kept_on_return = False, 0
        self.last = 0  # The address of the instruction that the walk has come to.
        self.uses_other_stack = False
        # Since the stack pointer last moved: the address of a variable array, and its largest size.
        self.array: ValueRef = cython.NULL
        self.array_size = 0
        # Whether that took an empty stack to a constant, and its problem if to a foreign word.
        self.has_new_stack = False
        self.foreign_switch: FrameProblem | None = None

    def forget(self) -> None:
        self.found.sites.count = self.found.stores.count = 0
        self.found.exits.count = self.found.constants.count = 0
        self.problems = self.unresolved_jumps = self.switches = ()
        self.array, self.array_size, self.foreign_switch = cython.NULL, 0, None
        self.has_exit = self.uses_other_stack = self.has_new_stack = False

    def add_exit(self, kept: u64) -> None:
        self.kept_on_return = self.kept_on_return & kept if self.has_exit else kept
        self.has_exit = True


class Blocks:
    """A block is walked again whenever its state has grown, the lowest address first."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.all: list[WalkedBlock] = []  # By number.
        self.by_address: HashTable
        self.pending: KeyVector  # In order, the lowest last.
        self.walked: list[WalkedBlock] = []  # In the order of their first walks.
        self.hidden: set[int] = set()  # Where only a computed jump or the unwinder leads.

    def add(self, key: KeyRow, state: State, has_bound: cython.bint) -> WalkedBlock | None:
        """Cover one more way into a block. None if its address has had too many depths."""
        table = cython.address(self.by_address)
        make_room(self.context.rows.arena, table, len(self.all) + 1)
        slot = first_slot(table, hash_address(key.address))
        block: WalkedBlock
        depths: Index = 0
        is_new_depth: cython.bint = state.has_depth()
        while slot.value:
            block = self.all[slot.value - 1]
            if block.row.address == key.address:
                if block.row.depth == key.depth and block.row.link == key.link:
                    if block.state.absorb(state) and not block.is_queued:
                        self.enqueue(block)
                    return block
                depths += block.is_first_at_depth
                is_new_depth &= block.row.depth != key.depth
            slot = next_slot(table, slot)
        most = MOST_PROBES if self.context.probes_stack else MOST_DEPTHS
        # With no bound, only the callees are wanted.
        if state.has_depth() and depths + is_new_depth > (most if has_bound else 1):
            return None
        block = WalkedBlock(state.copy())
        block.state.comparison, block.is_first_at_depth = cython.NULL, is_new_depth
        block.row = KeyRow(key.address, key.depth, key.link, len(self.all))
        block.key = (key.address, key.depth, key.link)
        self.all.append(block)
        slot.value, slot.hash = len(self.all), hash_address(key.address)
        self.enqueue(block)
        return block

    def enqueue(self, block: WalkedBlock) -> None:
        pending = cython.address(self.pending)
        last: Index = push(self.context.rows.arena, pending, cython.sizeof(KeyRow))
        low: Index = 0
        keys, high = pending.data, last
        while low < high:
            middle = (low + high) // 2
            if precedes(keys + middle, cython.address(block.row)):
                high = middle
            else:
                low = middle + 1
        move_bytes(keys + low + 1, keys + low, (last - low) * cython.sizeof(KeyRow))
        keys[low], block.is_queued = block.row, True

    def take(self) -> WalkedBlock:
        """The next of those that are pending, ready to be walked."""
        self.pending.count -= 1
        block: WalkedBlock = self.all[self.pending.data[self.pending.count].block]
        if block.is_walked:
            block.forget()
        else:
            self.walked.append(block)
        block.is_queued, block.is_walked = False, True
        self.context.found = cython.address(block.found)
        return block

    def has_unresolved_jumps(self) -> cython.bint:
        block: WalkedBlock
        for block in self.walked:
            if block.unresolved_jumps:
                return True
        return False

    def summarize(self, summary: Summary) -> None:
        """Add what the blocks found, and what follows about the ways out of the function."""
        steps = self.context.steps
        sites: dict[Site, None] = {}
        constants: set[int] = summary.constants
        has_exit: cython.bint = False
        kept: u64 = ~bit(steps.link)
        block: WalkedBlock
        for _, block in sorted([(block.key, block) for block in self.all]):
            for at in range(block.found.sites.count):
                sites[self.as_site(block.found.sites.data + at)] = None
            for at in range(block.found.constants.count):
                constants.add(block.found.constants.data[at])
            if block.has_exit:
                has_exit, kept = True, kept & block.kept_on_return
            if block.problems:
                summary.problems += block.problems
            if block.uses_other_stack:
                summary.resumes = False
        summary.sites = list(sites)
        blocks: dict[Key, Block] = summary.blocks
        for block in self.walked:
            blocks[block.key] = self.as_block(block)
            if count := block.found.stores.count:
                stores = block.found.stores.data
                summary.stores[block.key] = [self.as_store(stores + at) for at in range(count)]
        doubts = [one for one in summary.problems if not (summary.resumes and one.kind == "switch")]
        summary.has_exit, summary.returns = bool(has_exit), bool(has_exit or doubts)
        if not has_exit or summary.problems:
            kept = 0
        summary.preserved = steps.set_of(steps.mask_of(self.context.machine.preserved) | kept)

    def as_block(self, block: WalkedBlock) -> Block:
        exits = []
        for at in range(block.found.exits.count):
            following: WalkedBlock = self.all[block.found.exits.data[at].block]
            exits.append((block.found.exits.data[at].address, following.key))
        return Block(block.last, exits, block.key[0] in self.hidden)

    def as_site(self, site: SiteRef) -> Site:
        rows, count = self.context.rows, self.context.steps.arguments
        values = tuple(
            [rows.as_object(site.arguments[n]) for n in range(count + STACKED_ARGUMENTS)]
        )
        target, modes = rows.as_object(site.target), mode_set(site.modes)
        return Site(site.address, site.depth, target, values[:count], values[count:], modes)

    def as_store(self, store: StoreRef) -> Store:
        rows = self.context.rows
        name = "" if store.source.constant else rows.registers[store.source.register]
        return Store(store.address, name, rows.as_object(store.value), rows.as_object(store.place))


@cython.cfunc
@cython.exceptval(check=False)
def precedes(one: KeyRef, other: KeyRef) -> cython.bint:
    if one.address != other.address:
        return one.address < other.address
    return one.depth < other.depth if one.depth != other.depth else one.link < other.link
