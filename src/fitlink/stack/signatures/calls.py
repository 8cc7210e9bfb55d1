"""The declared type of the pointer that each call of one function goes through.

DWARF says which variables are in which registers, and not what a temporary holds. So types are
carried from the variables through copies, additions and loads, along the function's blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple, TypeAlias

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import UNKNOWN_DEPTH, Key
from fitlink.stack.frames.values import fold
from fitlink.stack.signatures.declarations import VOID, Declarations, Signature, Variable

# In place of a type: a number or an address in the image, and an offset from the frame's base.
CONSTANT, FRAME = -1, -2
MOST_VIEWS = 4


class View(NamedTuple):
    """An address, as an offset into something of a type."""

    holder: int
    offset: int = 0
    is_indexed: bool = False
    is_sure: bool = True  # No index led here that may have been meant for another array.


# A register holds any one of its views. With none, nothing is known of it.
Views: TypeAlias = frozenset[View]
Registers: TypeAlias = dict[str, Views]
UNKNOWN: Views = frozenset()


def either(first: Views, second: Views) -> Views:
    return first | second if first and second and len(first | second) <= MOST_VIEWS else UNKNOWN


def after_a_turn(first: Views, second: Views) -> Views:
    """A loop that steps a pointer has indexed what it began with."""
    holders = {view.holder for view in first}
    if second <= first or {view.holder for view in second} != holders:
        return either(first, second)
    return frozenset(view._replace(is_indexed=True) for view in first)


class CallTypes:
    def __init__(
        self,
        functions: Functions,
        start: int,
        declarations: Declarations,
        variables: Iterable[Variable],
    ) -> None:
        self.listing, self.program = functions.listing, functions.listing.program
        self.summary, self.declarations = functions[start], declarations
        self.preserved = {
            site.address: functions[site.target].preserved
            for site in self.summary.sites
            if isinstance(site.target, int)
        }
        self.objects = self.program.objects
        # Whether the index of a load is known to stay among pointers of one type.
        self.stays_inside: Callable[[int], bool] = lambda _: False
        self.in_frame: list[Variable] = []
        self.in_registers: list[tuple[int, int, str, View]] = []
        names = self.listing.machine.numbered
        for variable in variables:
            first, end, (kind, number), pointer = variable
            if kind == "frame":
                self.in_frame.append(variable)
            elif kind == "register" and number < len(names) and declarations.pointee(pointer):
                pointee = declarations.pointee(pointer)
                self.in_registers.append((first, end, names[number], View(pointee)))
        # It is asked again for each instruction at which a variable is in a register.
        self.signature_of_type = cache(declarations.signature_of_type)
        self.states: dict[Key, Registers] = {}
        self.pending: set[Key] = set()
        self.called: dict[int, Views] = {}

    def read(self) -> dict[int, set[Signature | None]]:
        """By the address of each call whose types are known."""
        for number, (key, block) in enumerate(self.summary.blocks.items()):
            if block.is_hidden or not number:
                fixed = self.program.fixed_registers
                self.flow(key, {name: self.value({}, fixed[name]) for name in fixed})
        while self.pending:
            self.pending.remove(key := min(self.pending))
            self.read_block(key)
        return {
            address: {self.signature(view) for view in views if view != View(CONSTANT)}
            for address, views in self.called.items()
        }

    def signature(self, view: View) -> Signature | None:
        is_plain = not view.offset and not view.is_indexed
        return self.signature_of_type(view.holder) if is_plain else None

    def sure_types(self) -> dict[int, set[int]]:
        """The types that were read, for each call whose types are all certain."""
        return {
            address: {view.holder for view in views - {View(CONSTANT)}}
            for address, views in self.called.items()
            if all(view == View(view.holder) for view in views)
        }

    def flow(self, key: Key, registers: Registers, *, is_back: bool = False) -> None:
        if (known := self.states.get(key)) is not None:
            join = after_a_turn if is_back else either
            registers = {name: join(known[name], self.value(registers, name)) for name in known}
        if registers != known:
            self.states[key] = registers.copy()
            self.pending.add(key)

    def read_block(self, key: Key) -> None:
        (address, depth, _), block, state = key, self.summary.blocks[key], self.states[key].copy()
        state[op.SP] = UNKNOWN if depth == UNKNOWN_DEPTH else frozenset([View(FRAME, -depth)])
        declared = [one for one in self.in_registers if one[0] <= block.last and address < one[1]]
        while address <= block.last:
            instruction, before = self.listing.at(address), state
            for start, end, name, view in declared:
                if start <= address < end:
                    before[name] = self.with_declared(self.value(before, name), view)
            for path in instruction.paths:
                state = before.copy()
                for operation in path:
                    self.carry_out(address, operation, state)
                for following in (to for at, to in block.exits if at == address):
                    self.flow(following, state, is_back=following[0] <= address)
            address = instruction.end

    def with_declared(self, views: Views, declared: View) -> Views:
        """A variable knows best what record it points to. A function that was cast may have been
        called as either type."""
        kept = (
            view for view in views if self.signature(view) is not None and view[0] != declared[0]
        )
        return frozenset([declared, *kept])

    def value(self, state: Registers, operand: op.Operand) -> Views:
        if isinstance(operand, str):
            return state.get(operand, UNKNOWN)
        return frozenset([View(CONSTANT, operand)])

    def carry_out(self, address: int, operation: op.Operation, state: Registers) -> None:
        match operation:
            case op.Copy(target, source):
                state[target] = self.value(state, source)
            case op.Compute(target, left, operator, right):
                state[target] = self.compute(state, left, operator, right)
            case op.Load(target, base, offset):
                places = self.compute(state, base, "+", offset)
                loaded = [self.load(address, place, operation) for place in places]
                state[target] = frozenset(loaded) if all(one.holder for one in loaded) else UNKNOWN
            case op.Clobber(targets) | op.Trap(targets):
                state |= dict.fromkeys(targets, UNKNOWN)
            case op.Signal("process-stack" | "status", register):
                state[register] = UNKNOWN
            case op.Call(str(target)) | op.Jump(str(target)):
                views = self.value(state, target)
                self.called[address] = either(self.called.get(address, views), views)
        if isinstance(operation, op.Call):
            lost = (
                state.keys() - self.preserved.get(address, self.listing.machine.preserved) - {op.SP}
            )
            state |= dict.fromkeys(lost, UNKNOWN)

    def compute(
        self, state: Registers, left: op.Operand, operator: op.Operator, right: op.Operand
    ) -> Views:
        first, second = self.value(state, left), self.value(state, right)
        bits = 8 * self.program.word
        if operator == "either":
            return either(first, second)
        if operator == "+" and not (first and second):
            return frozenset(view._replace(is_indexed=True) for view in first | second)
        if len(second) != 1 or (number := min(second)) != View(CONSTANT, number.offset):
            return UNKNOWN
        if operator in ("+", "-") or all(one == View(CONSTANT, one.offset) for one in first):
            operand = number.offset % (1 << bits)
            return frozenset(
                one._replace(
                    offset=op.signed(fold(one.offset % (1 << bits), operator, operand, bits), bits)
                )
                for one in first
            )
        return UNKNOWN

    def load(self, address: int, place: View, load: op.Load) -> View:
        program, declarations = self.program, self.declarations
        holder, offset, is_indexed, _ = place
        if holder == CONSTANT:
            offset %= 1 << 8 * program.word
            if load.literal and not is_indexed:
                value = program.read(offset, load.size, load.signed)
                return View(CONSTANT, value) if isinstance(value, int) else View(VOID)
            start = (self.objects.at(offset) or (offset,))[0]
            holder, offset = declarations.static_type(start), offset - start
        elif holder == FRAME:
            live = (one for one in self.in_frame if one.start <= address < one.end)
            below = [
                (one.location.number, one.type) for one in live if one.location.number <= offset
            ]
            start, holder = max(below, default=(0, VOID))
            offset -= start
        # A variable that is one pointer is not the first of many, as what one points to may be.
        is_past = place.holder < 0 and declarations.pointee(holder) and (offset or is_indexed)
        if is_past or offset < 0 or load.size != program.word:
            return View(VOID)
        pointer = declarations.field(holder, offset, needs_array=is_indexed)
        is_sure = place.is_sure and (not is_indexed or self.stays_inside(address))
        return View(declarations.pointee(pointer), is_sure=is_sure)
