"""Proving that the pointers that a copy leaves in registers and the frame are not used again."""

from __future__ import annotations

from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Instruction

# Where control is, the registers that hold leftovers, and where it returns to.
Point = tuple[int, frozenset[str], tuple[int, ...]]
ENTERED = -1  # In place of a return address, for a callee that is followed only for its arguments.
DEEPEST_CALLS = 8
MOST_POINTS = 20_000


class Leftovers:
    """A function that is called through a pointer is taken not to have one as an argument.

    `slots` are addresses in the frame, and `bases` the registers that are known at the start.
    `copy_call` is to be replaced, so control must not come back to it.
    """

    def __init__(
        self,
        program: TrialProgram,
        slots: set[int],
        bases: dict[str, int],
        copy_call: Reference | None,
    ) -> None:
        self.program, self.machine = program, program.machine
        self.slots, self.bases, self.copy_call = slots, bases, copy_call
        self.pending: list[Point] = []

    def require_unused(self, start: int, registers: set[str], returns: list[int]) -> None:
        if start < 0:  # The copy was the last thing that its function did.
            return
        self._check_function(start)
        self.pending.append((start, frozenset(registers - {ADDRESS, SCRATCH}), tuple(returns)))
        seen: set[Point] = set()
        while self.pending:
            point = address, held, chain = self.pending.pop()
            if held and point not in seen:
                seen.add(point)
                if len(seen) > MOST_POINTS:
                    raise self._used(start)
                instruction = self.program.listing.at(address)
                for path in instruction.paths:
                    self._follow(instruction, path, set(held), chain)

    def _used(self, address: int) -> Unproved:
        return Unproved(f"{self.program.place(address)} may use the load address after the copy")

    def _check_function(self, start: int) -> None:
        """What can follow in this function neither reads those slots nor repeats the call."""
        function = self.program.function_at(start)
        instructions = self.program.instructions(function) if function else {}
        pending, seen = [start], set()
        while pending:
            if (address := pending.pop()) in seen or address not in instructions:
                continue
            seen.add(address)
            instruction = instructions[address]
            if self.copy_call and address <= self.copy_call.site < instruction.end:
                raise Unproved(f"{self.program.place(address)} may copy other things too")
            for path in instruction.paths:
                last = path[-1] if path else None
                if any(self._reads_slot(each) for each in path):
                    raise self._used(address)
                if isinstance(last, op.Jump | op.Branch) and isinstance(last.target, int):
                    pending.append(last.target)
                if not isinstance(last, op.Jump | op.Stop):
                    pending.append(instruction.end)

    def _reads_slot(self, operation: op.Operation) -> bool:
        if not isinstance(operation, op.Load) or not isinstance(operation.offset, int):
            return False
        is_frame = operation.base in (SP, *self.machine.preserved) and operation.base in self.bases
        return is_frame and self.bases[str(operation.base)] + operation.offset in self.slots

    def _follow(
        self, instruction: Instruction, path: op.Path, held: set[str], chain: tuple[int, ...]
    ) -> None:
        is_in_callee = chain[-1:] == (ENTERED,)
        is_push = any(isinstance(each, op.Compute) and each.target == SP for each in path)
        for operation in path:
            read, written = _operands(operation)
            if (
                isinstance(operation, op.Store)
                and is_in_callee
                and (is_push or operation.base == SP)
            ):
                read = ()  # A callee saves a register, or only keeps the stack aligned.
            if held.intersection(read):
                raise self._used(instruction.address)
            held.difference_update(written)
            match operation:
                case op.Stop():
                    return
                case op.Call(target):
                    passed = held.intersection(self.machine.arguments)
                    if isinstance(target, int) and len(chain) < DEEPEST_CALLS:
                        self.pending.append((target, frozenset(passed), (*chain, ENTERED)))
                    held &= self.machine.preserved
                case op.Jump(int(target)) | op.Branch(target):
                    self.pending.append((target, frozenset(held), chain))
                    if isinstance(operation, op.Jump):
                        return
                case op.Jump():
                    self._leave(instruction, operation, held, chain)
                    return
        if self.program.executable.mode_at(instruction.end) != b"d":
            self.pending.append((instruction.end, frozenset(held), chain))

    def _leave(
        self, instruction: Instruction, jump: op.Jump, held: set[str], chain: tuple[int, ...]
    ) -> None:
        """A callee that was entered only to see its arguments ends here."""
        if chain[-1:] == (ENTERED,):
            return
        if jump.returns and chain:
            self.pending.append((chain[-1], frozenset(held), chain[:-1]))
        elif held & {self.machine.arguments[0], *self.machine.preserved}:
            raise self._used(instruction.address)


def _operands(operation: op.Operation) -> tuple[tuple[object, ...], tuple[str, ...]]:
    """What an operation reads, and what it writes."""
    match operation:
        case op.Copy(target, source):
            return (source,), (target,)
        case op.Compute(target, left, _, right) | op.Load(target, left, right):
            return (left, right), (target,)
        case op.Store(source, base, offset):
            return (source, base, offset), ()
        case op.Clobber(targets, sources):
            return sources, targets
        case op.Compare(left, right):
            return (left, right), ()
        case op.Call(destination) | op.Jump(destination):
            return (destination,), ()
    return (), ()
