"""What is known at one point in a function, and how operations on data change it.

Slots of the frame are followed because unoptimized code keeps everything there. Once the frame's
address has escaped, a call or a store through an unknown pointer may change any slot but
those that hold the caller's registers.
"""

from __future__ import annotations

import math

import cython
from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.operations import (
    Clobber,
    Compare,
    Compute,
    Copy,
    Load,
    Store,
)
from cython.cimports.fitlink.stack.frames.values import (
    Argument,
    Biased,
    Field,
    Foreign,
    Frame,
    InFrame,
    Misalignment,
    ProcessStack,
    Series,
    TableCursor,
    TableEntry,
    Unknown,
    UpperHalf,
    are_equal,
    bias_of,
    choice,
    compute,
    displace,
    is_below,
    is_foreign,
    points_to_frame,
)

from fitlink.stack.frames.operations import (
    ADDRESS,
    SAME_MODE,
    SCRATCH,
    SP,
    Number,
    Operand,
    Operation,
    Operator,
    Relation,
)
from fitlink.stack.frames.values import IN_FRAME, LONGEST_RANGE, Value

# A constant that an instruction adds is an offset if it is less than this, and never an address.
LARGEST_OFFSET = 1 << 16


class State:
    def __init__(
        self, context: Context, registers: list[Value], slots: dict[int, tuple[int, Value]]
    ) -> None:
        self.context = context
        self.registers = registers  # By the context's numbers. Any beyond its end are unknown.
        self.slots = slots  # Size and value, by offset.
        self.escaped = False
        self.switched = False  # Whether the stack pointer may have been given an unknown value.
        self.modes = SAME_MODE  # Those that the processor may be in.
        self.compared: tuple[Compare, Value, Value] | None = None

    def copy(self) -> State:
        other: State = State.__new__(State)
        other.context = self.context
        other.registers, other.slots = self.registers[:], self.slots.copy()
        other.escaped, other.compared = self.escaped, self.compared
        other.switched, other.modes = self.switched, self.modes
        return other

    def absorb(self, other: State) -> cython.bint:
        """Cover another state as well, and say whether that changed anything."""
        changed = (other.escaped and not self.escaped) or (other.switched and not self.switched)
        if other.modes is not self.modes and not other.modes <= self.modes:
            self.modes, changed = self.modes | other.modes, True
        self.switched |= other.switched
        self.escaped |= other.escaped
        for number in range(len(self.registers)):
            old = self.registers[number]
            new = other.registers[number] if number < len(other.registers) else None
            if new is not old and not are_equal(new := self.context.join(old, new), old):
                self.registers[number] = new
                changed = True
        return self.absorb_slots(other) or changed

    def absorb_slots(self, other: State) -> cython.bint:
        changed: cython.bint = False
        lost = []
        for offset, slot in self.slots.items():
            other_slot = other.slots.get(offset)
            if other_slot is slot:
                continue
            size, old = slot
            other_size, new = other_slot or (0, None)
            new = self.context.join(old, new) if other_size == size else None
            if new is None:
                lost.append(offset)
            elif new is not old:
                self.slots[offset] = (size, new)
                changed |= not are_equal(new, old)
        for offset in lost:
            del self.slots[offset]
        return changed or len(lost) > 0

    def stack_pointer(self) -> Value:
        return self.registers[0]

    def depth(self) -> Number | None:
        pointer = self.stack_pointer()
        if not isinstance(pointer, Frame):
            return None
        frame: Frame = pointer
        return -frame.offset

    def unchanged_registers(self) -> set[str]:
        """Those that hold what they held on entry."""
        names, entered, held = self.context.names, self.context.entry_values, self.registers
        return {names[n] for n in range(1, len(entered)) if are_equal(held[n], entered[n])}

    def get(self, register: str) -> Value:
        number = self.context.number_of(register)
        return self.registers[number] if number < len(self.registers) else None

    def put(self, register: str, value: Value) -> None:
        number = self.context.number_of(register)
        while len(self.registers) <= number:
            self.registers.append(None)
        self.registers[number] = value

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, int):
            return operand & self.context.ones
        return self.get(operand)

    def shared_value(self, operand: Operand) -> Value:
        """A value that is about to be copied, named if it is unknown so that copies stay tied."""
        value = self.value(operand)
        is_plain = value is None or (isinstance(value, Biased) and value.first_at_most is None)
        if isinstance(operand, str) and is_plain:
            value = Unknown(value if isinstance(value, Biased) else None)
            self.put(operand, value)
        return value

    def assign(self, target: str, value: Value, may_be_address: cython.bint = True) -> None:
        self.put(target, value)
        if isinstance(value, int):
            if may_be_address and target != SCRATCH and target != ADDRESS:
                self.context.constants.add(value)
        elif isinstance(value, Frame) and self.context.red_zone:
            self.reach(value.offset)
        elif isinstance(value, InFrame):
            self.reach(value.base or 0)
        elif isinstance(value, ProcessStack):
            self.context.process_stack = max(self.context.process_stack, -value.offset)

    def reach(self, offset: Number) -> None:
        """Note the use of the red zone."""
        context = self.context
        if offset < context.lowest and context.red_zone:
            floor = -(self.depth() or 0) - context.red_zone
            context.lowest = min(context.lowest, max(offset, floor))

    # Operations

    def change_data(self, operation: Operation) -> cython.bint:
        """Carry out an operation if it is one on data, and say whether it was."""
        if isinstance(operation, Compute):
            self.compute(operation)
        elif isinstance(operation, Compare):
            self.compare(operation)
        elif isinstance(operation, Load):
            self.load(operation)
        elif isinstance(operation, Copy):
            copy: Copy = operation
            self.assign(copy.target, self.shared_value(copy.source), copy.may_be_address)
        elif isinstance(operation, Store):
            self.store(operation)
        elif isinstance(operation, Clobber):
            self.clobber(operation)
        else:
            return False
        return True

    def compute(self, operation: Compute) -> None:
        left, operator, right = operation.left, operation.operator, operation.right
        if operator == "either":
            result = self.context.join(self.value(left), self.value(right))
        elif operator == "+":
            result = self.add(left, right)
        else:
            result = compute(self.value(left), operator, self.value(right), self.context.bits)
        self.assign(operation.target, result)

    def add(self, left: Operand, right: Operand) -> Value:
        if right == 0:
            return self.shared_value(left)
        first = self.value(left)
        is_plain: cython.bint = not isinstance(first, int | frozenset | InFrame)
        if is_plain and isinstance(right, int) and 0 < right < LARGEST_OFFSET:
            return displace(first, right, self.context.bits)  # As in most loads and stores.
        second = self.value(right)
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

    def load(self, operation: Load) -> None:
        place = self.add(operation.base, operation.offset)
        if isinstance(place, Frame):
            frame: Frame = place
            self.reach(frame.offset)
            value = self.load_slot(frame.offset, operation)
        elif isinstance(place, frozenset):
            value = choice({self.load_memory(one, operation) for one in place})
        else:
            value = self.load_memory(place, operation)
        self.assign(operation.target, value)

    def load_slot(self, offset: Number, operation: Load) -> Value:
        if operation.size > self.context.word:
            return None
        size, value = self.slots.get(offset, (0, None))
        if size != operation.size:
            self.store_slot(offset, operation.size, Unknown())
            value = self.slots[offset][1]
        if operation.size == self.context.word:
            return value
        widen: Operator = "extend" if operation.signed else "truncate"
        return compute(value, widen, 8 * operation.size, self.context.bits)

    def load_memory(self, place: Value, operation: Load) -> Value:
        program, word = self.context.program, self.context.word
        size, signed = operation.size, operation.signed
        if isinstance(place, int):
            if size > word:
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
            is_here = (
                program.section_at(place.base)
                or program.tables.at(place.anchor)
                or program.tables.at(place.base + place.bias)
            )
            return TableEntry(place, size, signed) if is_here else None
        if isinstance(place, Argument) and place.register in self.context.passed:
            return Field(place.register, place.offset) if size == word else None
        return None

    def store(self, operation: Store) -> None:
        source, size = operation.source, operation.size
        value = None if source is None else self.shared_value(source)
        if isinstance(value, int) and isinstance(source, int):
            self.context.constants.add(value)
        place = self.add(operation.base, operation.offset)
        self.escape(value)
        if not points_to_frame(place):
            if size >= 4 and source is not None:
                self.context.note_store(source if isinstance(source, str) else "", place, value)
            if isinstance(value, Argument):
                self.context.returns_twice |= value.register == self.context.machine.link
        if isinstance(place, Frame):
            frame: Frame = place
            self.context.lowest = min(self.context.lowest, frame.offset)
            self.store_slot(frame.offset, size, value)
        elif isinstance(place, InFrame):
            self.context.lowest_escape = -math.inf
            self.forget_slots()
        elif self.escaped and not isinstance(place, int):
            self.forget_slots()

    def store_slot(self, offset: Number, size: Number, value: Value) -> None:
        slots = self.slots
        if size != self.context.word or offset & size - 1:
            self.context.has_odd_slots = True
        if self.context.has_odd_slots and slots.get(offset, (0,))[0] != size:
            start, end = offset - self.context.word + 1, offset + size
            while start < end:
                if start in slots and start + slots[start][0] > offset:
                    del slots[start]
                start += 1
        if value is None or size > self.context.word:
            slots.pop(offset, None)
        else:
            slots[offset] = (size, value)

    def escape(self, value: Value) -> cython.bint:
        """Note that a value is no longer followed, and say whether it may lead to the frame."""
        if not points_to_frame(value):
            return False
        context, self.escaped = self.context, True
        if not isinstance(value, Frame):
            context.lowest_escape = -math.inf
        elif -value.offset <= (self.depth() or 0) + context.red_zone:  # Else it is stale.
            context.lowest_escape = min(context.lowest_escape, value.offset)
        return True

    def forget_slots(self) -> None:
        """Forget the slots that an escaped pointer may have changed. The compiler's own stay."""
        floor = self.context.lowest_escape
        lost = []
        for offset, (size, value) in self.slots.items():
            if not (self.is_private(value) or (isinstance(value, Frame) and offset < floor)):
                lost.append(offset)
            elif isinstance(value, int) and self.context.program.function_at(value) is not None:
                self.context.constants.add(value)
                self.slots[offset] = (size, UpperHalf(value))
        for offset in lost:
            del self.slots[offset]

    def is_private(self, value: Value) -> cython.bint:
        """Whether this is something that only the compiler puts in a frame."""
        if isinstance(value, Argument):
            argument: Argument = value
            return argument.register not in self.context.passed
        if isinstance(value, int):
            return self.context.is_private_number(value)
        if isinstance(value, Frame):
            return value.offset >= 0
        return isinstance(value, UpperHalf | Misalignment)

    def clobber(self, operation: Clobber) -> None:
        from_frame: cython.bint = False
        for name in operation.sources:
            from_frame |= self.escape(self.get(name))
        for target in operation.targets:
            self.put(target, IN_FRAME if from_frame else None)

    def compare(self, operation: Compare) -> None:
        if operation.left is None or operation.right is None:
            self.compared = None
        else:
            left, right = self.shared_value(operation.left), self.shared_value(operation.right)
            self.compared = (operation, left, right)

    def assume(self, relation: Relation) -> cython.bint:
        """Learn from the outcome of a comparison. False if that outcome is impossible."""
        if self.compared is None:
            return True
        comparison: Compare
        comparison, left, right = self.compared
        operand, other = comparison.left, comparison.right
        if isinstance(left, Frame) and isinstance(right, Frame) and relation in ("==", "!="):
            # The loop that probes a large frame a page at a time.
            self.context.probes_stack |= SP in (operand, other)
            return SP not in (operand, other) or (left == right) == (relation == "==")
        if are_equal(left, right) and self.context.may_bound_a_list(left):
            return relation not in ("<", ">", "!=")
        is_bounded = relation == "signed <=" and isinstance(left, Unknown)
        is_upper_bound = is_bounded and self.get(str(operand)) is left
        if is_upper_bound and isinstance(right, int) and right < LONGEST_RANGE:
            self.put(str(operand), Biased(bias_of(left), right))
        if relation in (">", ">="):
            relation = "<" if relation == ">" else "<="
            operand, left, right = other, right, left
        if relation in ("<", "<=") and isinstance(right, int) and isinstance(operand, str):
            self.limit(operand, left, right + (relation == "<="))
        return True

    def limit(self, register: str, value: Value, count: Number) -> None:
        if not 0 < count <= LONGEST_RANGE or is_below(value, count) or points_to_frame(value):
            return
        if isinstance(value, int) and value < count:
            return
        index = Series(0, 1, count)
        if self.get(register) is value:
            self.put(register, index)
        if isinstance(value, Unknown):
            self.substitute(value, index)
            if value.sum_of and value.sum_of[1] < 0:
                self.substitute(value.sum_of[0], Series(-value.sum_of[1], 1, count))
        elif isinstance(value, Argument) and value.offset is not None:
            self.substitute(value, index)
            if value.offset < 0:
                self.substitute(Argument(value.register), Series(-value.offset, 1, count))

    def substitute(self, value: Value, known: Value) -> None:
        self.registers = [known if are_equal(held, value) else held for held in self.registers]
        for offset, (size, held) in self.slots.items():
            if are_equal(held, value):
                self.slots[offset] = (size, known)

    def expect_second_return(self) -> None:
        """When `setjmp` returns again, the code after it may have changed any variable."""
        self.escape(IN_FRAME)
        self.forget_slots()

    def pass_call(self, preserved: frozenset[str]) -> None:
        """Step over a call that keeps these registers."""
        for name in self.context.arguments:
            self.escape(self.get(name))
        if self.escaped:
            self.forget_slots()
        for number in range(1, len(self.registers)):
            if self.registers[number] is not None and self.context.names[number] not in preserved:
                self.registers[number] = None
        self.compared = None


def entry_state(context: Context) -> State:
    machine = context.machine
    state: State = State(context, context.entry_values[:], {})
    for name, value in context.program.fixed_registers.items():
        state.put(name, value)
    state.put(SP, Frame(-machine.pushed_by_call))
    if machine.pushed_by_call:
        state.slots[-machine.pushed_by_call] = (machine.word, Argument(machine.link))
    return state
