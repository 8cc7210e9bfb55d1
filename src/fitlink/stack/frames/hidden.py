"""Code that no known path reaches, and that a computed jump or the unwinder may."""

from __future__ import annotations

from collections.abc import Iterator

from cython.cimports.fitlink.stack.frames.blocks import Blocks, WalkedBlock
from cython.cimports.fitlink.stack.frames.listing import Disassembly
from cython.cimports.fitlink.stack.frames.state import State, entry_state
from cython.cimports.fitlink.stack.frames.values import Frame

from fitlink.stack.frames.operations import PADDING, SP
from fitlink.stack.program import Extent

PERSONALITIES = frozenset(["__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality"])


def hidden_state(blocks: Blocks) -> State | None:
    """Hidden code shares the frame, so it has whatever registers and slots describe that.

    None if nothing can lead to such code.
    """
    context = blocks.context
    may_unwind = not context.program.addresses.keys().isdisjoint(PERSONALITIES)
    jumps: list[State] = []
    depths: list[int | None] = []
    block: WalkedBlock
    for block in blocks.walked:
        jumps += block.unresolved_jumps
        jumps += block.switches
        if may_unwind:
            depths += [site.depth for site in block.sites if site.depth >= 0]
    known: State
    for known in jumps:
        depths.append(known.depth())
    if depths.count(None) == len(depths):
        return None
    depth = max([one or 0 for one in depths])

    state: State = entry_state(context)
    state.registers = [None] * len(state.registers)
    for name, value in context.program.fixed_registers.items():
        state.put(name, value)
    state.put(SP, Frame(-depth))
    state.escaped = True
    entries: list[State] = []
    for block in blocks.by_key.values():
        state.modes |= block.state.modes
        entries.append(block.state)
    for known in entries + jumps:
        if known.depth() == depth:
            for at, slot in known.slots.items():
                if known.is_private(slot[1]):
                    state.slots[at] = slot
            for name in context.machine.preserved:
                if isinstance(known.get(name), Frame):
                    state.put(name, known.get(name))
    return state


def instructions_of(listing: Disassembly, function: Extent) -> Iterator[int]:
    """Their addresses, but for padding."""
    program = listing.program
    for part in program.parts_of(function):
        address = part.start
        while address < part.end and program.section_at(address):
            end = program.run_end(address)
            if program.mode_at(address) == b"d":
                address = end
            while address < min(end, part.end):
                instruction = listing.at(address)
                if instruction.paths != PADDING:
                    yield address
                address = instruction.end
