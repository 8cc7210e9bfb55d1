"""What is known at one point in a function, and how operations on data change it.

Slots of the frame are followed because unoptimized code keeps everything there. Once the frame's
address has escaped, a call or a store through an unknown pointer may change any slot but
those that hold the caller's registers.
"""

from __future__ import annotations

import math

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.context import PAGE, Context
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Operand
from fitlink.stack.frames.values import (
    IN_FRAME,
    LONGEST_RANGE,
    Argument,
    Biased,
    Field,
    Foreign,
    Frame,
    InFrame,
    ProcessStack,
    Series,
    TableCursor,
    TableEntry,
    Unknown,
    UpperHalf,
    Value,
    bias_of,
    choice,
    compute,
    is_below,
    is_foreign,
    points_to_frame,
)

# A constant that an instruction adds is an offset if it is less than this, and never an address.
LARGEST_OFFSET = 1 << 16


class State:
    __slots__ = ("compared", "context", "escaped", "registers", "slots", "switched")

    def __init__(self, context: Context) -> None:
        self.context = context
        self.registers: dict[str, Value] = {}
        self.slots: dict[int, tuple[int, Value]] = {}  # Size and value, by offset.
        self.escaped = False
        self.switched = False  # Whether the stack pointer may have been given an unknown value.
        self.compared: tuple[op.Compare, Value, Value] | None = None

    @classmethod
    def on_entry(cls, context: Context) -> State:
        machine, state = context.machine, cls(context)
        for name in (*machine.arguments, *machine.preserved, *machine.temporaries, machine.link):
            state.registers[name] = Argument(name)
        state.registers |= context.program.fixed_registers
        state.registers[SP] = Frame(-machine.pushed_by_call)
        if machine.pushed_by_call:
            state.slots[-machine.pushed_by_call] = (machine.word, Argument(machine.link))
        return state

    def copy(self) -> State:
        other = State(self.context)
        other.registers, other.slots = self.registers.copy(), self.slots.copy()
        other.escaped, other.compared = self.escaped, self.compared
        other.switched = self.switched
        return other

    def absorb(self, other: State) -> bool:
        """Cover another state as well, and say whether that changed anything."""
        changed = other.escaped > self.escaped or other.switched > self.switched
        self.switched |= other.switched
        self.escaped |= other.escaped
        join, theirs = self.context.join, other.registers.get
        for name, old in self.registers.items():
            new = theirs(name)
            if new is not old and (new := join(old, new)) != old:
                self.registers[name] = new
                changed = True
        if self.slots != other.slots:
            slots: dict[int, tuple[int, Value]] = {}
            for offset, (size, old) in self.slots.items():
                other_size, new = other.slots.get(offset, (0, None))
                if size == other_size and (new := join(old, new)) is not None:
                    slots[offset] = (size, new)
            changed |= slots != self.slots
            self.slots = slots
        return changed

    def depth(self) -> int | None:
        pointer = self.registers[SP]
        return -pointer.offset if isinstance(pointer, Frame) else None

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, int):
            return operand % (1 << self.context.bits)
        return self.registers.get(operand)

    def shared_value(self, operand: Operand) -> Value:
        """A value that is about to be copied, named if it is unknown so that copies stay tied."""
        value = self.value(operand)
        is_plain = value is None or (isinstance(value, Biased) and value.first_at_most is None)
        if isinstance(operand, str) and is_plain:
            value = self.registers[operand] = Unknown(value if isinstance(value, Biased) else None)
        return value

    def assign(self, target: str, value: Value, may_be_address: bool = True) -> None:
        self.registers[target] = value
        if isinstance(value, int):
            if may_be_address and target != SCRATCH and target != ADDRESS:
                self.context.constants.add(value)
        elif isinstance(value, Frame):
            self.reach(value.offset)
        elif isinstance(value, InFrame):
            self.reach(value.base or 0)
        elif isinstance(value, ProcessStack):
            self.context.process_stack = max(self.context.process_stack, -value.offset)

    def reach(self, offset: int) -> None:
        """Note the use of the red zone."""
        context = self.context
        if offset < context.lowest and context.machine.red_zone:
            floor = -(self.depth() or 0) - context.machine.red_zone
            context.lowest = min(context.lowest, max(offset, floor))

    # Operations

    def move(self, operation: op.Copy) -> None:
        target, source, may_be_address = operation
        self.assign(target, self.shared_value(source), may_be_address)

    def compute(self, operation: op.Compute) -> None:
        target, left, operator, right = operation
        if operator == "either":
            result = self.context.join(self.value(left), self.value(right))
        elif operator == "+":
            result = self.add(left, right)
        else:
            result = compute(self.value(left), operator, self.value(right), self.context.bits)
        self.assign(target, result)

    def add(self, left: Operand, right: Operand) -> Value:
        if right == 0:
            return self.shared_value(left)
        first, second = self.value(left), self.value(right)
        total = compute(first, "+", second, self.context.bits)
        if isinstance(total, InFrame):
            self.reach(total.base or 0)
        elif total is None or isinstance(total, Argument | Biased):
            if isinstance(right, int) and right < LARGEST_OFFSET:
                return total
            for base, index in ((first, second), (second, first)):
                if isinstance(base, int) and self.context.may_be_table(base):
                    return Series(base, 1, None, base, bias_of(index))
                if isinstance(base, TableCursor):
                    return base
                if isinstance(base, Series) and self.context.program.tables.at(base.anchor):
                    return Series(base.base, 1, None, base.anchor)
        return total

    def load(self, operation: op.Load) -> None:
        place = self.add(operation.base, operation.offset)
        if isinstance(place, Frame):
            self.reach(place.offset)
            value = self.load_slot(place.offset, operation)
        elif isinstance(place, frozenset):
            value = choice({self.load_memory(one, operation) for one in place})
        else:
            value = self.load_memory(place, operation)
        self.assign(operation.target, value)

    def load_slot(self, offset: int, operation: op.Load) -> Value:
        if operation.size > self.context.machine.word:
            return None
        size, value = self.slots.get(offset, (0, None))
        if size != operation.size:
            self.store_slot(offset, operation.size, Unknown())
            value = self.slots[offset][1]
        if operation.size == self.context.machine.word:
            return value
        widen: op.Operator = "extend" if operation.signed else "truncate"
        return compute(value, widen, 8 * operation.size, self.context.bits)

    def load_memory(self, place: Value, operation: op.Load) -> Value:
        program = self.context.program
        size, signed = operation.size, operation.signed
        if isinstance(place, int):
            if size > program.word:
                return None
            if operation.literal or program.is_constant(place):
                return program.read(place, size, signed)
            if program.tables.at(place):
                return TableEntry(Series(place, size, 1), size)
            self.context.finds_vector_table |= place in program.cpu.vector_registers
            return None if program.section_at(place) else Foreign()
        if is_foreign(place):
            return Foreign()
        # One table indexes another.
        if isinstance(place, TableEntry) and program.tables.at(place.origin):
            place = Series(place.origin, place.scale, None, place.origin)
        if isinstance(place, TableCursor):
            return TableEntry(place, size, signed)
        if isinstance(place, Series):
            is_here = program.section_at(place.base) or any(
                map(program.tables.at, (place.anchor, place.base + place.bias))
            )
            return TableEntry(place, size, signed) if is_here else None
        if isinstance(place, Argument) and place.register in self.context.machine.arguments:
            return Field(place.register, place.offset) if size == program.word else None
        return None

    def store(self, operation: op.Store) -> None:
        source, base, offset, size = operation
        value = None if source is None else self.shared_value(source)
        if isinstance(value, int) and isinstance(source, int):
            self.context.constants.add(value)
        place = self.add(base, offset)
        self.escape(value)
        if not points_to_frame(place):
            if size >= 4 and source is not None:
                self.context.note_store(source if isinstance(source, str) else "", place, value)
            if isinstance(value, Argument):
                self.context.returns_twice |= value.register == self.context.machine.link
        if isinstance(place, Frame):
            self.context.lowest = min(self.context.lowest, place.offset)
            self.store_slot(place.offset, size, value)
        elif isinstance(place, InFrame):
            self.context.lowest_escape = -math.inf
            self.forget_slots()
        elif self.escaped and not isinstance(place, int):
            self.forget_slots()

    def store_slot(self, offset: int, size: int, value: Value) -> None:
        slots = self.slots
        if slots.get(offset, (0,))[0] != size:
            for start in range(offset - self.context.machine.word + 1, offset + size):
                if start in slots and start + slots[start][0] > offset:
                    del slots[start]
        if value is None or size > self.context.machine.word:
            slots.pop(offset, None)
        else:
            slots[offset] = (size, value)

    def escape(self, value: Value) -> bool:
        """Note that a value is no longer followed, and say whether it may lead to the frame."""
        if not points_to_frame(value):
            return False
        context, self.escaped = self.context, True
        if not isinstance(value, Frame):
            context.lowest_escape = -math.inf
        elif -value.offset <= (self.depth() or 0) + context.machine.red_zone:  # Else it is stale.
            context.lowest_escape = min(context.lowest_escape, value.offset)
        return True

    def forget_slots(self) -> None:
        """Forget the slots that an escaped pointer may have changed. The compiler's own stay."""
        floor = self.context.lowest_escape
        self.slots = {
            offset: (size, value)
            for offset, (size, value) in self.slots.items()
            if self.is_private(value) or (isinstance(value, Frame) and offset < floor)
        }
        for offset, (size, value) in self.slots.items():
            if isinstance(value, int) and self.context.program.function_at(value) is not None:
                self.context.constants.add(value)
                self.slots[offset] = (size, UpperHalf(value))

    def is_private(self, value: Value) -> bool:
        """Whether this is something that only the compiler puts in a frame."""
        if isinstance(value, Argument):
            return value.register not in self.context.machine.arguments
        if isinstance(value, int):
            program = self.context.program
            is_upper_half = value >= PAGE and not value % PAGE and program.is_executable(value)
            return is_upper_half or program.is_table_of_cases(value)
        return isinstance(value, UpperHalf) or (isinstance(value, Frame) and value.offset >= 0)

    def clobber(self, operation: op.Clobber) -> None:
        from_frame = any([self.escape(self.registers.get(name)) for name in operation.sources])
        for target in operation.targets:
            self.registers[target] = IN_FRAME if from_frame else None

    def compare(self, operation: op.Compare) -> None:
        if operation.left is None or operation.right is None:
            self.compared = None
        else:
            left, right = self.shared_value(operation.left), self.shared_value(operation.right)
            self.compared = (operation, left, right)

    def assume(self, relation: op.Relation) -> bool:
        """Learn from the outcome of a comparison. False if that outcome is impossible."""
        if self.compared is None:
            return True
        (operand, other), left, right = self.compared
        if isinstance(left, Frame) and isinstance(right, Frame) and relation in ("==", "!="):
            # The loop that probes a large frame a page at a time.
            self.context.probes_stack |= SP in (operand, other)
            return SP not in (operand, other) or (left == right) == (relation == "==")
        if left == right and self.context.may_bound_a_list(left):
            return relation not in ("<", ">", "!=")
        is_plain = isinstance(left, Unknown) and self.registers.get(str(operand)) is left
        is_upper_bound = is_plain and relation == "signed <="
        if is_upper_bound and isinstance(right, int) and right < LONGEST_RANGE:
            self.registers[str(operand)] = Biased(bias_of(left), right)
        if relation in (">", ">="):
            relation = "<" if relation == ">" else "<="
            operand, left, right = other, right, left
        if relation in ("<", "<=") and isinstance(right, int) and isinstance(operand, str):
            self.limit(operand, left, right + (relation == "<="))
        return True

    def limit(self, register: str, value: Value, count: int) -> None:
        if not 0 < count <= LONGEST_RANGE or is_below(value, count) or points_to_frame(value):
            return
        if isinstance(value, int) and value < count:
            return
        index = Series(0, 1, count)
        if self.registers.get(register) is value:
            self.registers[register] = index
        if isinstance(value, Unknown):
            self.substitute(value, index)
            if value.sum_of and value.sum_of[1] < 0:
                self.substitute(value.sum_of[0], Series(-value.sum_of[1], 1, count))
        elif isinstance(value, Argument) and value.offset is not None:
            self.substitute(value, index)
            if value.offset < 0:
                self.substitute(Argument(value.register), Series(-value.offset, 1, count))

    def substitute(self, value: Value, known: Series) -> None:
        for name, held in self.registers.items():
            if held == value:
                self.registers[name] = known
        for offset, (size, held) in self.slots.items():
            if held == value:
                self.slots[offset] = (size, known)

    def expect_second_return(self) -> None:
        """When `setjmp` returns again, the code after it may have changed any variable."""
        self.escape(IN_FRAME)
        self.forget_slots()

    def pass_call(self, preserved: frozenset[str]) -> None:
        """Step over a call that keeps these registers."""
        registers = self.registers
        for name in self.context.machine.arguments:
            self.escape(registers.get(name))
        if self.escaped:
            self.forget_slots()
        for name in registers:
            if name != SP and name not in preserved:
                registers[name] = None
        self.compared = None
