"""Following constants and arguments through one function, to each call that it makes.

Callees are taken to keep the calling convention, except those that compilers make to break it.
Whatever may be entered in a way that is not seen here, such as a landing pad, starts with nothing
known.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fitlink.elf import constants as elf
from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.shrink.tracing.values import InFrame, State, Value, only
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import SP, Instruction
from fitlink.stack.program import Extent

# In a function that calls one of these, control may come back from any call to anywhere.
REENTERING = re.compile(r"_*(sig)?setjmp|__cxa_(begin_catch|end_cleanup)|_Unwind_Resume")
OUTLINED = "OUTLINED_FUNCTION"
# libgcc's helpers for `switch` on Armv6-M: the size of an entry, and whether it has a sign.
CASE_HELPERS = {
    f"__gnu_thumb1_case_{name}": entry
    for name, entry in {
        "uqi": (1, False), "sqi": (1, True), "uhi": (2, False), "shi": (2, True), "si": (4, True)
    }.items()
}  # fmt: skip
LONGEST_MILLICODE = 64
CALL_SIZE = 4  # Of the instruction that has a call's relocation.


class Transfer(NamedTuple):
    """A call or a jump to another function, with what is known just before it."""

    address: int
    target: int
    state: State


class Tracer:
    """`transfers` are by address. `direct` holds the sites of the relocations that they use."""

    def __init__(self, program: TrialProgram, function: Extent) -> None:
        self.program, self.function, self.machine = program, function, program.machine
        self.instructions = program.instructions(function)
        self.states: dict[int, State] = {}
        self.pending: set[int] = set()
        self.transfers: dict[int, Transfer] = {}
        self.direct: set[int] = set()
        self.computed: set[int] = set()  # The addresses that it takes with no relocation.
        self.never_returns = cache(lambda function: never_returns(program, function))
        sites = filter(None, map(program.by_site.get, range(function.start, function.end, 2)))
        self.is_reentered = any(
            REENTERING.fullmatch(one.symbol.name.decode("latin-1")) for one in sites
        )
        self.labels = program.references_to(function.start + 1, function.end)

        self._reach(function.start, State(self.machine))
        for label in self.labels:
            if program.function_at(label.site) not in (None, function):
                self._enter_unseen(label.target)
        self._run()
        for address, instruction in self.instructions.items():
            if address not in self.states and not _is_padding(instruction):
                self._enter_unseen(address)
                self._run()

    def _enter_unseen(self, address: int) -> None:
        if address in self.instructions:
            self._reach(address, State(self.machine, is_lost=True))

    def _reach(self, address: int, state: State) -> None:
        if address not in self.instructions:
            raise self._unreadable(self.function.start, f"a jump to {address:#x}")
        if address not in self.states:
            self.states[address] = state.copy()
        elif not self.states[address].join(state):
            return
        self.pending.add(address)

    def _unreadable(self, address: int, problem: str) -> Unproved:
        return Unproved(f"{self.program.place(address)} cannot be followed: it has {problem}")

    def _run(self) -> None:
        while self.pending:
            address = min(self.pending)
            self.pending.remove(address)
            instruction = self.instructions[address]
            for path in instruction.paths:
                state = self.states[address].copy()
                if all(self._step(instruction, operation, state) for operation in path):
                    self._fall_through(instruction, state)

    def _fall_through(self, instruction: Instruction, state: State) -> None:
        """What leads to data or off the end follows a call that does not return, or is padding."""
        if instruction.end in self.instructions:
            self._reach(instruction.end, state)
        elif instruction.end == self.function.end and not _is_padding(instruction):
            is_call = any(isinstance(each, op.Call) for path in instruction.paths for each in path)
            if not is_call:
                self._record(instruction.end, instruction.end, state)

    def _record(self, address: int, target: int, state: State) -> None:
        if address in self.transfers and self.transfers[address].target == target:
            self.transfers[address].state.join(state)
        else:
            self.transfers[address] = Transfer(address, target, state.copy())

    def _step(self, instruction: Instruction, operation: op.Operation, state: State) -> bool:
        """Return whether control goes on to what follows."""
        match operation:
            case op.Stop(problem) if problem:
                raise self._unreadable(instruction.address, problem)
            case op.Stop():
                return False
            case op.Call():
                return self._call(instruction, operation, state)
            case op.Jump(returns=True):
                return False
            case op.Jump(target) | op.Branch(target):
                self._jump(instruction, target, state)
                return isinstance(operation, op.Branch)
            case op.Copy(_, int(address), True):
                self.computed.add(address)
        self._apply(operation, state)
        return True

    def _apply(self, operation: op.Operation, state: State) -> None:
        match operation:
            case op.Copy(target, source):
                state.set(target, state.get(source))
            case op.Compute(target, left, name, right):
                state.set(target, state.compute(state.get(left), name, state.get(right)))
            case op.Load(target, base, offset):
                address = state.compute(state.get(base), "+", state.get(offset))
                state.set(target, self._load(address, operation, state))
            case op.Store(source, base, offset, size):
                address = state.compute(state.get(base), "+", state.get(offset))
                state.store(address, size, None if source is None else state.get(source))
            case op.Clobber(targets, sources):
                state.lose(map(state.get, sources))
                for register in targets:
                    state.set(register, None)
            case op.Trap():
                self._clobber(state)

    def _load(self, address: Value, load: op.Load, state: State) -> Value:
        if address is None or load.size != self.machine.word:
            return None
        if isinstance(place := only(address), InFrame):
            return state.values.get(place.offset)
        read = self.program.executable.bytes_at if load.literal else self.program.constant_bytes
        words = [read(each, load.size) if isinstance(each, int) else b"" for each in address]
        if any(len(word) < load.size for word in words):
            return None
        return frozenset(int.from_bytes(word, "little") for word in words)

    def _destination(
        self, instruction: Instruction, target: op.Operand, state: State
    ) -> int | None:
        """Where a direct call or jump goes. Its relocation looks past any thunk."""
        site = instruction.end - CALL_SIZE
        if isinstance(target, int):
            reference = self.program.by_site.get(max(site, instruction.address))
            if reference is None or not self._leads_to(reference, target):
                return target
        else:  # RISC-V's `auipc` and `jalr` are one call, with one relocation.
            reference = self.program.by_site.get(instruction.address - CALL_SIZE)
            is_pair = reference and not self.program.executable.thumb_bit
            if not (is_pair and reference and only(state.get(target)) == reference.target):
                return None
        self.direct.add(reference.site)
        return reference.target

    def _leads_to(self, reference: Reference, target: int) -> bool:
        section = self.program.sections.at(target)
        return reference.target == target or (section is not None and not section.file.number)

    def _jump(self, instruction: Instruction, target: op.Operand, state: State) -> None:
        destination = self._destination(instruction, target, state)
        if destination is None:
            for label in self._table_targets(instruction):
                self._reach(label, state)
        elif self.function.start <= destination < self.function.end:
            self._reach(destination, state)
        else:
            self._record(instruction.address, destination, state)

    def _table_targets(self, instruction: Instruction) -> set[int]:
        """An indirect jump may go to any label that a table of this function holds."""
        loads = [each for path in instruction.paths for each in path if isinstance(each, op.Load)]
        if loads and loads[0].size < self.machine.word:
            if loads[0].base != instruction.end:
                raise self._unreadable(instruction.address, "a table that lies elsewhere")
            return self._inline_table(instruction.end, loads[0].size, False)
        found = {each.target for each in self.labels if self._is_in_table(each)}
        if self.program.executable.thumb_bit and not loads and _computes(instruction):
            return set(self.instructions)  # `add pc` may go anywhere.
        return found & self.instructions.keys()

    def _is_in_table(self, label: Reference) -> bool:
        is_code = label.section.flags & elf.SHF_EXECINSTR
        is_data = not is_code or self.program.executable.mode_at(label.site) == b"d"
        return is_data or self._takes_address(label)

    def _takes_address(self, label: Reference) -> bool:
        """As `goto *` needs. A branch has a relocation too, and so has the low half of a pair."""
        paths = self.instructions[label.site].paths if label.site in self.instructions else ()
        is_branch = any(isinstance(each, op.Branch | op.Jump) for path in paths for each in path)
        return not is_branch and label.target not in self.program.by_site

    def _data_at(self, start: int, size: int, signed: bool) -> Iterator[int]:
        executable = self.program.executable
        data = executable.bytes_at(start, executable.run_end(start) - start)
        for at in range(0, len(data) - size + 1, size):
            yield int.from_bytes(data[at : at + size], "little", signed=signed)

    def _inline_table(self, start: int, size: int, signed: bool) -> set[int]:
        """Narrow entries count halfwords, and wide ones bytes from an aligned start."""
        start, scale = (start + -start % size, 1) if size == 4 else (start, 2)
        targets = {start + scale * entry for entry in self._data_at(start, size, signed)}
        return targets & self.instructions.keys()

    def _call(self, instruction: Instruction, call: op.Call, state: State) -> bool:
        target = self._destination(instruction, call.target, state)
        callee = None if target is None else self.program.function_at(target)
        if target is not None and call.link != self.machine.link:
            return self._run_millicode(instruction, target, call.link, state)
        if target is not None and self.function.start < target < self.function.end:
            state.set(call.link, None)  # Thumb-1 has no other long jump.
            self._reach(target, state)
            return False
        if target is not None:
            self._record(instruction.address, target, state)
        self._clobber(state)
        if callee and callee.name in CASE_HELPERS:
            for label in self._inline_table(instruction.end, *CASE_HELPERS[callee.name]):
                self._reach(label, state)
            return False
        is_unknown = target is not None and not callee and self.program.sections.at(target)
        if self.is_reentered or is_unknown or (callee and callee.name.startswith(OUTLINED)):
            state.values.clear()
            state.is_lost = True
        return not (callee and self.never_returns(callee))

    def _clobber(self, state: State) -> None:
        kept = {*self.machine.preserved, SP}
        lost = [each for each in state.values if isinstance(each, str) and each not in kept]
        scratch = (op.SCRATCH, op.ADDRESS)
        state.escape(state.values.pop(each) for each in lost if each not in scratch)
        state.forget_exposed()

    def _run_millicode(self, call: Instruction, address: int, link: str, state: State) -> bool:
        """A helper with a link register of its own is straight code, and part of its caller."""
        state.set(link, frozenset([call.end]))
        for _ in range(LONGEST_MILLICODE):
            instruction = self.program.listing.at(address)
            address = instruction.end
            for operation in instruction.paths[0]:
                if isinstance(operation, op.Jump):
                    target = only(state.get(operation.target))
                    if target == call.end:
                        return True
                    address = target if isinstance(target, int) else 0
                elif isinstance(operation, op.Branch | op.Call | op.Stop):
                    address = 0
                self._apply(operation, state)
            if not address:
                break
        raise self._unreadable(call.address, "a call that does not keep the calling convention")


def neighbours_that_may_enter(program: TrialProgram, callee: Extent) -> Iterator[Extent]:
    """Inside one section, an assembler needs no relocation to call a function or to name it."""
    section = program.sections.at(callee.start)
    limits = (section.address, section.address + section.size) if section else (0, 0)
    for function in program.executable.code.between(*limits):
        instructions = program.instructions(function).values()
        if any(_may_enter(each, callee, is_own=function == callee) for each in instructions):
            yield function


def _may_enter(instruction: Instruction, callee: Extent, *, is_own: bool) -> bool:
    inside = range(callee.start, callee.start + 1 if is_own else callee.end)
    for path in instruction.paths:
        last = path[-1] if path else None
        if isinstance(last, op.Call) or (isinstance(last, op.Jump | op.Branch) and not is_own):
            if isinstance(last.target, int) and last.target in inside:
                return True
        elif isinstance(last, op.Stop) and last.problem:
            return True
        if instruction.end == callee.start and not isinstance(last, op.Jump | op.Call):
            return True
        taken = (each.source for each in path if isinstance(each, op.Copy) and each.may_be_address)
        if {callee.start, callee.start | 1}.intersection(taken):
            return True
    return False


def _computes(instruction: Instruction) -> bool:
    return any(isinstance(each, op.Compute) for path in instruction.paths for each in path)


def _is_padding(instruction: Instruction) -> bool:
    operations = [
        each for path in instruction.paths for each in path if each is not op.FORGET_FLAGS
    ]
    return all(
        each == op.Stop() or (isinstance(each, op.Copy) and each.target == each.source)
        for each in operations
    )


def never_returns(program: TrialProgram, function: Extent) -> bool:
    """It has no way out but its calls, and its last instruction does not run on."""
    runs_on = True
    for instruction in program.instructions(function).values():
        operations = [each for path in instruction.paths for each in path]
        for each in operations:
            if isinstance(each, op.Stop) and each.problem:
                return False
            if isinstance(each, op.Jump | op.Branch) and not (
                isinstance(each.target, int) and function.start <= each.target < function.end
            ):
                return False
        if not _is_padding(instruction):
            runs_on = not any(isinstance(each, op.Jump | op.Call) for each in operations)
    return not runs_on
