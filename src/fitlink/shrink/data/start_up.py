"""Running start-up code, to prove that it copies a section and that the copy can be done without.

The code is run twice at once: as it is, and as it would be if the address that it copies from were
the address that it copies to. A value is a `Pair` of the two. Both runs must take the same branches
and store the same things, and no difference between them may be used once the copy is over.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fitlink.shrink.data.conditions import RELATIONS, Test, thumb_test
from fitlink.shrink.data.leftovers import Leftovers
from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.shrink.tracing.values import calculate
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import SP, Instruction

if TYPE_CHECKING:
    from fitlink.model.statements import OutputSection

COPIERS = (b"memcpy", b"memmove", b"__aeabi_memcpy", b"__aeabi_memcpy4", b"__aeabi_memcpy8")
# Cortex-M's VTOR, CPACR, NSACR and FPCCR. Other registers may switch a memory on or move it.
HARMLESS_REGISTERS = (0xE000_ED08, 0xE000_ED88, 0xE000_ED8C, 0xE000_EF34)
LARGEST_FRAME = 4096
MOST_STEPS = 1 << 19
STEPS_TO_LEAVE = 32  # After the last word is copied.
BITS = 32


class Pair(NamedTuple):
    old: int
    new: int | None  # None for the half of an address that is being put together.


class Initial(NamedTuple):
    """What was loaded from the section's image."""

    offset: int
    size: int


Value: TypeAlias = Pair | Initial | None


def same(number: int) -> Pair:
    return Pair(number % (1 << BITS), number % (1 << BITS))


def differs(value: Value) -> bool:
    return isinstance(value, Pair) and value.old != value.new


class CopiesInALoop(Exception):
    """The copy is no call of `memcpy`, so only a run from reset can prove it."""


class Run:
    """From reset it follows calls. From a function's start it passes over them, and seeks `memcpy`.

    `sources` are the sites that hold the section's load address, and `used` maps those that it came
    to onto the instructions that read them.
    """

    def __init__(
        self, program: TrialProgram, section: OutputSection, sources: set[int], *, from_reset: bool
    ) -> None:
        self.program, self.section, self.machine = program, section, program.machine
        self.sources, self.from_reset = sources, from_reset
        self.source = Pair(section.load_address, section.address)
        self.registers: dict[str, Value] = {}
        self.stack: dict[int, Value] = {}
        self.compared: tuple[Value, Value] = None, None
        self.returns: list[int] = []
        self.visits: Counter[int] = Counter()
        self.used: dict[int, int] = {}
        self.words_read: set[int] = set()
        self.missing = set(range(section.size))
        self.copy_call: Reference | None = None
        self.used_stack = False
        self.address = 0

    def prove(self, start: int, stack_pointer: int) -> None:
        self.address, self.registers[SP] = start, same(stack_pointer)
        for _ in range(MOST_STEPS):
            if not self.missing:
                break
            self._step()
        else:
            raise self._unproved("does not come to the end of a copy")
        for _ in range(0 if self.copy_call else STEPS_TO_LEAVE):
            if not self._is_predictable(self.program.listing.at(self.address)):
                break
            self._step()
        registers = {name for name, value in self.registers.items() if differs(value)}
        slots = {place for place, value in self.stack.items() if differs(value)}
        bases = {
            name: value.old for name, value in self.registers.items() if isinstance(value, Pair)
        }
        leftovers = Leftovers(self.program, slots, bases, self.copy_call)
        leftovers.require_unused(self.address, registers, self.returns)

    def _unproved(self, problem: str) -> Unproved:
        return Unproved(f"{self.program.place(self.address)} {problem}")

    def _is_predictable(self, instruction: Instruction) -> bool:
        operations = [each for path in instruction.paths for each in path]
        if any(isinstance(each, op.Call | op.Trap | op.Stop | op.Clobber) for each in operations):
            return False
        if any(isinstance(each, op.Jump) and isinstance(each.target, str) for each in operations):
            return False
        if len(instruction.paths) > 1 or any(isinstance(each, op.Branch) for each in operations):
            is_known = all(isinstance(each, Pair) for each in self.compared)
            return is_known and self._test(instruction, "") is not None
        return True

    def _step(self) -> None:
        instruction = self.program.listing.at(self.address)
        self.visits[self.address] += 1
        paths = instruction.paths
        if len(paths) not in (1, 2):
            raise self._unproved("has a condition that cannot be followed")
        path = paths[0] if len(paths) == 1 or self._holds(instruction, "") else paths[1]
        following = instruction.end
        subtracted: tuple[Value, Value] = None, None
        for operation in path:
            match operation:
                case op.Compare(left, right):
                    is_stated = left is not None and right is not None
                    self.compared = (self._get(left), self._get(right)) if is_stated else subtracted
                case op.Branch(target, relation):
                    following = target if self._holds(instruction, relation) else following
                case op.Call() | op.Jump():
                    following = self._transfer(instruction, operation)
                case op.Compute(_, left, "-", right):
                    subtracted = self._get(left), self._get(right)
                    self._apply(operation)
                case _:
                    subtracted = None, None
                    self._apply(operation)
        if sites := self.sources.intersection(range(instruction.address, instruction.end)):
            self._take_source(sites, path)
        self.address = following

    def _take_source(self, sites: set[int], path: op.Path) -> None:
        """The instruction puts the load address, or half of it, in a register."""
        last = path[-1] if path else None
        value = self.registers.get(last.target) if isinstance(last, op.Copy | op.Compute) else None
        if not isinstance(last, op.Copy | op.Compute) or not isinstance(value, Pair):
            raise self._unproved("uses the load address in a way that cannot be followed")
        self.registers[last.target] = self._mended(value.old)
        self.used |= dict.fromkeys(sites, self.address)

    def _mended(self, old: int) -> Pair:
        return self.source if old == self.source.old else Pair(old, None)

    def _test(self, instruction: Instruction, relation: str) -> Test | None:
        executable = self.program.executable
        if not executable.thumb_bit:
            return RELATIONS.get(relation)
        return thumb_test(int.from_bytes(executable.bytes_at(instruction.address, 2), "little"))

    def _holds(self, instruction: Instruction, relation: str) -> bool:
        test, (left, right) = self._test(instruction, relation), self.compared
        if not (test and isinstance(left, Pair) and isinstance(right, Pair)):
            raise self._unproved("has a condition that cannot be decided, before the copy is over")
        holds = test(left.old, right.old)
        if left.new is None or right.new is None or test(left.new, right.new) != holds:
            raise self._unproved("has a condition that depends on the load address")
        return holds

    def _get(self, operand: op.Operand | None) -> Value:
        return same(operand) if isinstance(operand, int) else self.registers.get(operand or "")

    def _apply(self, operation: op.Operation) -> None:
        match operation:
            case op.Copy(target, source):
                self.registers[target] = self._get(source)
            case op.Compute(target, left, name, right):
                self.registers[target] = self._compute(self._get(left), name, self._get(right))
            case op.Load(target, base, offset):
                address = self._compute(self._get(base), "+", self._get(offset))
                self.registers[target] = self._load(address, operation)
            case op.Store(source, base, offset, size):
                address = self._compute(self._get(base), "+", self._get(offset))
                self._store(address, size, self._get(source))
            case op.Clobber(targets, sources):
                self._require_same(*map(self._get, sources))
                self.registers.update(dict.fromkeys(targets))
            case op.Stop() | op.Trap():
                raise self._unproved("cannot be followed as far as the copy")

    def _require_same(self, *values: Value) -> None:
        if any(map(differs, values)):
            raise self._unproved("uses the load address for more than the copy")

    def _compute(self, left: Value, name: str, right: Value) -> Value:
        if isinstance(left, Pair) and isinstance(right, Pair) and name != "either":
            old = calculate(left.old, name, right.old, BITS)
            if old is not None and (left.new is None or right.new is None):
                return self._mended(old)
            if old is not None and left.new is not None and right.new is not None:
                return Pair(old, calculate(left.new, name, right.new, BITS))
        self._require_same(left, right)
        return None

    def _load(self, address: Value, load: op.Load) -> Value:
        if not isinstance(address, Pair):
            if self.from_reset and self.missing:
                raise self._unproved("reads from an address that is not known, before the copy")
            return None
        offset, size = address.old - self.source.old, self.section.size
        if differs(address):
            if not self.from_reset:
                raise CopiesInALoop
            if address.new == self.section.address + offset and 0 <= offset <= size - load.size:
                return Initial(offset, load.size)
        self._require_same(address)
        is_early = self.missing and 0 <= address.old - self.section.address < size
        if 0 <= offset < size or (is_early and self.from_reset):
            raise self._unproved("reads the section before the copy is over")
        self.words_read.add(address.old)
        if address.old in self.sources and load.size == self.machine.word:
            self.used[address.old] = self.address
            word = int.from_bytes(
                self.program.executable.bytes_at(address.old, load.size), "little"
            )
            return Pair(word, same(word + self.section.address - self.source.old).old)
        if address.old in self.stack:
            return self.stack[address.old] if load.size == self.machine.word else None
        data = self.program.constant_bytes(address.old, load.size)
        if len(data) < load.size:
            data = self.program.script_bytes(address.old)
        is_known = len(data) == load.size
        return same(int.from_bytes(data, "little", signed=load.signed)) if is_known else None

    def _store(self, address: Value, size: int, value: Value) -> None:
        self._require_same(address)
        pointer = self.registers.get(SP)
        place = address.old if isinstance(address, Pair) else None
        offset = -1 if place is None else place - self.section.address
        if self.from_reset and self.missing and -size < offset < self.section.size and place:
            if self._is_first_value(place, size, value):  # As CMSIS's SystemInit stores.
                return
            if not isinstance(value, Initial) or value != (offset, size):
                raise self._unproved("writes to the section before the copy is over")
            self.missing.difference_update(range(offset, offset + size))
        elif place and isinstance(pointer, Pair) and 0 <= place - pointer.old < LARGEST_FRAME:
            for overlapping in range(place - self.machine.word + 1, place + size):
                self.stack.pop(overlapping, None)
            self._require_same(value if size != self.machine.word else None)
            self.stack[place] = value if size == self.machine.word else None
            self.used_stack |= bool(self.missing)
        else:
            self._require_same(value)
            self._require_harmless(place, size)

    def _is_first_value(self, place: int, size: int, value: Value) -> bool:
        first = int.from_bytes(self.program.executable.bytes_at(place, size), "little")
        is_number = self.program.by_site.keys().isdisjoint(range(place - 3, place + size))
        return is_number and isinstance(value, Pair) and value == same(first)

    def _require_harmless(self, place: int | None, size: int) -> None:
        """The routine at reset runs first, so nothing before the copy may prepare the memory."""
        if not (self.from_reset and self.missing) or place in HARMLESS_REGISTERS:
            return
        start, end = self.section.address, self.section.address + self.section.size
        if place is None:
            raise self._unproved("writes to an address that is not known, before the copy")
        if not self.program.share_memory(start, place) or (place < end and start < place + size):
            raise self._unproved(f"writes to {place:#x} before the copy")

    def _transfer(self, instruction: Instruction, operation: op.Call | op.Jump) -> int:
        """Return where control goes on."""
        value = self._get(operation.target)
        self._require_same(value)
        target = value.old & ~self.program.executable.thumb_bit if isinstance(value, Pair) else None
        sites = map(self.program.by_site.get, (instruction.end - 4, instruction.address - 4))
        call = next((each for each in sites if each and each.target == target), None)
        is_passed_over = isinstance(operation, op.Call) and operation.link == self.machine.link
        if not (call and self._call_library(call)) and (self.from_reset or not is_passed_over):
            if target is None:
                raise self._unproved("goes somewhere unknown before the copy")
            if isinstance(operation, op.Call):
                self.registers[operation.link] = same(
                    instruction.end | self.program.executable.thumb_bit
                )
                self.returns.append(instruction.end)
            elif self.returns[-1:] == [target]:
                self.returns.pop()
            return target
        if self.missing:
            self._require_same(*map(self._get, self.machine.arguments), *self.stack.values())
        kept = {*self.machine.preserved, SP, *[self.machine.link] * isinstance(operation, op.Jump)}
        self.registers = {name: each for name, each in self.registers.items() if name in kept}
        self.compared = None, None
        if not self.from_reset and self.missing:
            self.stack.clear()
        if isinstance(operation, op.Call):
            return instruction.end
        return self.returns.pop() if self.returns else -1

    def _call_library(self, call: Reference) -> bool:
        """Whether it is a function whose meaning C fixes, which is not stepped through."""
        name, section = call.symbol.name, self.section
        if name not in (*COPIERS, b"memset"):
            return False
        to, source, size = map(self._get, self.machine.arguments[:3])
        if name in COPIERS and (to, source, size) == (
            same(section.address),
            self.source,
            same(section.size),
        ):
            if self.visits[self.address] > 1:
                raise self._unproved("copies other things with the same call")
            self.missing.clear()
            self.copy_call = call
        elif differs(source):
            raise self._unproved(f"does not copy exactly the {section.size} bytes of the section")
        elif isinstance(to, Pair) and isinstance(size, Pair):
            self._require_harmless(to.old, size.old)
        else:
            self._require_harmless(None, 0)
        return True
