"""What one function does with variables at fixed addresses: tests, stores, and lost addresses.

A register holds a constant, or what was read from a variable, or anything. A constant is lost when
it goes where it is no longer followed, as into memory or a sum with an index.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.values import fold
from fitlink.stack.machines.zero_tests import ZERO_TESTS

# No register has these names. They hold the operands of the last comparison.
LEFT, RIGHT = "left operand", "right operand"
# This one holds what was pushed with the return address, which is never an argument of a call.
PUSHED = "pushed"


class Variable(NamedTuple):
    address: int
    size: int

    def overlaps(self, address: int, size: int) -> bool:
        return address < self.address + self.size and self.address < address + size


class Reading(NamedTuple):
    """What the instruction at an address last read from a variable."""

    variable: Variable
    address: int


class Event(NamedTuple):
    """A variable was found to be equal or unequal to a number, or with "=", was given it."""

    variable: Variable
    relation: str
    number: int


# A set is anything, and has the constants that this was on some of the paths.
Known: TypeAlias = int | Reading | frozenset[int] | None


def constants(value: Known) -> frozenset[int]:
    if isinstance(value, frozenset):
        return value
    return frozenset([value] if isinstance(value, int) else [])


def either(first: Known, second: Known) -> Known:
    return first if first == second else (constants(first) | constants(second) or None)


class Point(NamedTuple):
    registers: dict[str, Known]
    events: set[Event]  # Those that every path to here has had.

    def copy(self) -> Point:
        return Point(self.registers.copy(), self.events.copy())


class VariableUses:
    def __init__(self, functions: Functions, start: int, given: Mapping[str, int]) -> None:
        self.functions, self.listing = functions, functions.listing
        self.program, self.machine = self.listing.program, self.listing.machine
        self.bits, self.summary = 8 * self.program.word, functions[start]
        self.callees: dict[int, set[int | None]] = {}
        for site in self.summary.sites:
            callee = site.target if isinstance(site.target, int) else None
            self.callees.setdefault(site.address, set()).add(callee)
        self.results = self.machine.arguments[:2]
        self.stores: set[tuple[Variable, Known]] = set()
        self.lost: set[int] = set()
        # The offsets and sizes of what is reached from a register that may hold a lost constant.
        self.offsets = {(0, 1)}
        self.passed: set[tuple[int, str, int]] = set()  # A callee, a register and a constant.
        self.points: dict[int, Point] = {}
        self.pending: set[int] = set()
        self.exits: dict[int, set[int]] = {}
        self.goes_on: set[int] = set()  # The instructions that the next may follow.
        self.has_hidden_code = any(block.is_hidden for block in self.summary.blocks.values())
        self.read_blocks(given)
        while self.pending:
            self.address = min(self.pending)
            self.pending.remove(self.address)
            self.read_instruction(self.listing.at(self.address))

    def read_blocks(self, given: Mapping[str, int]) -> None:
        for number, ((address, _, _), block) in enumerate(self.summary.blocks.items()):
            if block.is_hidden or not number:
                self.flow(address, Point({} if number else dict(given), set()))
            for at, (following, _, _) in block.exits:
                self.exits.setdefault(at, set()).add(following)
            while address < block.last:
                self.goes_on.add(address)
                address = self.listing.at(address).end

    def flow(self, address: int, point: Point) -> None:
        if (known := self.points.get(address)) is None:
            self.points[address] = point.copy()
        else:
            self.points[address] = both = Point({}, known.events & point.events)
            for name in {*known.registers, *point.registers}:
                self.assign(
                    both, name, either(known.registers.get(name), point.registers.get(name))
                )
        if self.points[address] != known:
            self.pending.add(address)

    def lose(self, values: Iterable[Known]) -> None:
        self.lost.update(*map(constants, values))

    def value(self, point: Point, operand: op.Operand | None) -> Known:
        if isinstance(operand, str):
            return point.registers.get(operand, self.program.fixed_registers.get(operand))
        return None if operand is None else operand % (1 << self.bits)

    def assign(self, point: Point, register: str, value: Known) -> None:
        if value is None or register == op.SP:
            point.registers.pop(register, None)
        else:
            point.registers[register] = value

    # Control

    def read_instruction(self, instruction: op.Instruction) -> None:
        address, end = instruction.address, instruction.end
        exits = self.exits.get(address, set())
        for path in instruction.paths:
            point = self.points[address].copy()
            for operation in path:
                if isinstance(operation, op.Branch):
                    operands, relation = self.condition(instruction, operation.relation, point)
                    taken = self.learn(point.copy(), operands, relation)
                    self.leave(address, taken, exits - ({end} - {operation.target}))
                    self.learn(point, operands, op.OPPOSITES[relation])
                elif isinstance(operation, op.Call):
                    self.assign(point, operation.link, None)
                    self.leave(address, point, exits - {end})
                elif isinstance(operation, op.Jump | op.Stop):
                    if isinstance(operation, op.Jump) and isinstance(operation.target, str):
                        self.lose(point.registers.get(one) for one in self.results)
                    self.leave(address, point, exits)
                    break
                elif isinstance(operation, op.Store) and self.saves_registers(path):
                    saved = either(self.value(point, PUSHED), self.value(point, operation.source))
                    self.assign(point, PUSHED, constants(saved) or None)
                else:
                    self.carry_out(operation, point)
            else:
                if address in self.goes_on or end in exits:
                    self.flow(end, point)

    def saves_registers(self, path: op.Path) -> bool:
        """gcc pushes a spare register to align the stack, with whatever was left in it."""
        sources = (one.source for one in path if isinstance(one, op.Store))
        return op.Copy(op.ADDRESS, op.SP) in path and self.machine.link in sources

    def condition(
        self, instruction: op.Instruction, relation: op.Relation, point: Point
    ) -> tuple[tuple[Known, Known], op.Relation]:
        size = instruction.end - instruction.address
        bits = int.from_bytes(self.program.bytes_at(instruction.address, size), "little")
        if test := ZERO_TESTS[self.program.cpu.decoder](bits, size):
            return (self.value(point, self.machine.numbered[test[0]]), 0), "==" if test[1] else "!="
        return (self.value(point, LEFT), self.value(point, RIGHT)), relation

    def learn(self, point: Point, operands: tuple[Known, Known], relation: op.Relation) -> Point:
        for reading, number in (operands, operands[::-1]) if relation in ("==", "!=") else ():
            if isinstance(reading, Reading) and isinstance(number, int):
                point.events.add(Event(reading.variable, relation, number))
                if (relation, number) == ("==", 0):  # A compiler may make its 1 from this 0.
                    copies = [name for name, value in point.registers.items() if value == reading]
                    point.registers.update(dict.fromkeys(copies, 0))
        return point

    def leave(self, address: int, point: Point, following: Iterable[int]) -> None:
        """Make the call or the tail call that is here, if there is one, and go on."""
        if self.has_hidden_code:
            self.lose(point.registers.values())
        if callees := self.callees.get(address):
            self.call(callees, point)
        for one in following:
            self.flow(one, point)

    def call(self, callees: set[int | None], point: Point) -> None:
        kept = set(point.registers)
        for callee in callees:
            for name in self.machine.arguments:
                value = point.registers.get(name)
                if callee is None:
                    self.lose([value])
                else:
                    self.passed.update((callee, name, one) for one in constants(value))
            kept &= (self.machine if callee is None else self.functions[callee]).preserved
        for name in point.registers.keys() - kept - {PUSHED}:
            del point.registers[name]

    # Data

    def carry_out(self, operation: op.Operation, point: Point) -> None:
        match operation:
            case op.Copy(target, source):
                self.assign(point, target, self.value(point, source))
            case op.Compute(target, left, operator, right):
                self.assign(point, target, self.compute(point, left, operator, right))
            case op.Load(target, base, offset):
                self.assign(point, target, self.load(point, base, offset, operation))
            case op.Store(source, base, offset, size):
                self.store(point, self.value(point, source), base, offset, size)
            case op.Compare(left, right):
                self.assign(point, LEFT, self.value(point, left))
                self.assign(point, RIGHT, self.value(point, right))
            case op.Assume(relation):
                self.learn(point, (self.value(point, LEFT), self.value(point, RIGHT)), relation)
            case op.Clobber(targets, sources):
                self.lose(self.value(point, name) for name in sources)
                for name in targets:
                    self.assign(point, name, None)
            case op.Trap(results):
                self.lose(point.registers.get(name) for name in self.machine.arguments)
                for name in (*results, LEFT, RIGHT):
                    self.assign(point, name, None)
            case op.Signal("process-stack" | "status", register):
                self.assign(point, register, None)

    def compute(
        self, point: Point, left: op.Operand, operator: op.Operator, right: op.Operand
    ) -> Known:
        first, second = self.value(point, left), self.value(point, right)
        if operator == "either":
            return either(first, second)
        if isinstance(first, int) and isinstance(second, int):
            result = fold(first, operator, second, self.bits) % (1 << self.bits)
            # It may be on its way to another address of the same memory, such as an uncached one.
            if not self.program.section_at(result):
                self.lose(one for one in (first, second) if self.program.objects.at(one))
            return result
        if isinstance(first, Reading) and isinstance(second, int):
            is_widened = operator in ("extend", "truncate") and second >= 8 * first.variable.size
            is_masked = operator == "&" and second + 1 == 1 << 8 * first.variable.size
            if is_widened or is_masked or (operator, second) == ("+", 0):
                return first
        if left != op.SP:
            self.lose([first, second])
            if operator in ("+", "-") and isinstance(second, int):
                self.offsets.add((op.signed(fold(0, operator, second, self.bits), self.bits), 1))
        return None

    def load(self, point: Point, base: op.Operand, offset: op.Operand, load: op.Load) -> Known:
        first, second = self.value(point, base), self.value(point, offset)
        if not (isinstance(first, int) and isinstance(second, int)):
            return self.value(point, PUSHED) if base in (op.SP, op.ADDRESS) else None
        place = (first + second) % (1 << self.bits)
        if not (load.literal or self.program.is_constant(place)):
            return Reading(Variable(place, load.size), self.address)
        value = self.program.read(place, load.size, load.signed)
        return value if isinstance(value, int) else None

    def store(
        self, point: Point, value: Known, base: op.Operand, offset: op.Operand, size: int
    ) -> None:
        self.lose([value])
        first, second = self.value(point, base), self.value(point, offset)
        if isinstance(first, int) and isinstance(second, int):
            variable = Variable((first + second) % (1 << self.bits), size)
            self.stores.add((variable, value))
            if isinstance(value, int):
                point.events.add(Event(variable, "=", value))
        elif base != op.SP:
            self.lose([first, second])
            if isinstance(second, int):
                self.offsets.add((op.signed(second, self.bits), size))
