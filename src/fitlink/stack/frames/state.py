"""What is known at one point in a function, and how operations on data change it.

Slots of the frame are followed because unoptimized code keeps everything there. Once the frame's
address has escaped, a call or a store through an unknown pointer may change any slot but
those that hold the caller's registers.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import copy_bytes
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Index, i64, u64
from cython.cimports.fitlink.stack.frames.arithmetic import compute
from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.rows import (
    ANYTHING,
    ARGUMENT,
    BIASED,
    FIELD,
    FOREIGN,
    FRAME,
    IN_FRAME,
    LONGEST_RANGE,
    MISALIGNMENT,
    NUMBER,
    PROCESS_STACK,
    SERIES,
    TABLE_CURSOR,
    TABLE_ENTRY,
    UNKNOWN,
    UPPER_HALF,
    ValueRef,
    are_equal,
    are_same,
    bias_of,
    first_member,
    is_as_entered,
    is_below,
    is_foreign,
    magnitude,
    points_to_frame,
)
from cython.cimports.fitlink.stack.frames.state import (
    FrameSlot,
    SlotVector,
    ValueVector,
    move_bytes,
)
from cython.cimports.fitlink.stack.frames.steps import (
    CLOBBER,
    COMPARE,
    COMPUTE,
    COPY,
    FIRST_ARGUMENT,
    LOAD,
    STACK_POINTER,
    STORE,
    SourceRef,
    StepRef,
)
from cython.cimports.fitlink.stack.frames.values import ADD, EITHER, EXTEND, TRUNCATE

from fitlink.stack.frames.operations import Number, Relation

BELOW_ANY_SLOT = cython.declare(i64, -(1 << 62))


class State:
    def __init__(self, context: Context) -> None:
        self.context, self.rows = context, context.rows
        self.registers: ValueVector  # By number. Any beyond its end are unknown.
        self.slots: SlotVector  # In order, and none overlaps another.
        self.escaped = False
        self.switched = False  # Whether the stack pointer may have been given an unknown value.
        self.modes = 1  # Those that the processor may be in, as `mode_set` reads them.
        # The step that set the flags, if that is known, and the values that it compared.
        self.comparison: StepRef = cython.NULL
        self.compared = self.compared_with = self.rows.anything

    def become(self, other: State) -> State:
        """Be a copy of another, in the room that this one has."""
        registers, slots = cython.address(self.registers), cython.address(self.slots)
        if other.registers.count > registers.capacity:
            self.rows.arena.grow(registers, cython.sizeof(ValueRef), other.registers.count)
        if other.slots.count > slots.capacity:
            self.rows.arena.grow(slots, cython.sizeof(FrameSlot), other.slots.count)
        registers.count, slots.count = other.registers.count, other.slots.count
        copy_bytes(registers.data, other.registers.data, registers.count * cython.sizeof(ValueRef))
        copy_bytes(slots.data, other.slots.data, slots.count * cython.sizeof(FrameSlot))
        self.escaped, self.switched, self.modes = other.escaped, other.switched, other.modes
        self.comparison = other.comparison
        self.compared, self.compared_with = other.compared, other.compared_with
        return self

    def copy(self) -> State:
        other: State = State.__new__(State)
        other.context, other.rows = self.context, self.rows
        return other.become(self)

    def absorb(self, other: State) -> cython.bint:
        """Cover another state as well, and say whether that changed anything."""
        changed: cython.bint = other.modes & ~self.modes != 0
        changed |= (other.escaped and not self.escaped) or (other.switched and not self.switched)
        self.modes |= other.modes
        self.switched |= other.switched
        self.escaped |= other.escaped
        for register in range(max(self.registers.count, other.registers.count)):
            old, new = self.get(register), other.get(register)
            if new != old and not are_equal(new := self.context.join(old, new), old):
                self.put(register, new)
                changed = True
        return self.absorb_slots(other) or changed

    def absorb_slots(self, other: State) -> cython.bint:
        changed: cython.bint = False
        kept: Index = 0
        for at in range(self.slots.count):
            slot = self.slots.data[at]
            new = other.slot(slot.offset, slot.size)
            if new and new != slot.value:
                new = self.context.join(slot.value, new)
            if new and new.kind != ANYTHING:
                changed |= not are_equal(new, slot.value)
                self.slots.data[kept] = FrameSlot(slot.offset, slot.size, new)
                kept += 1
        changed |= kept < self.slots.count
        self.slots.count = kept
        return changed

    # Registers

    def stack_pointer(self) -> ValueRef:
        return self.registers.data[STACK_POINTER]

    def has_depth(self) -> cython.bint:
        return self.stack_pointer().kind == FRAME

    def depth(self) -> i64:
        """0 if it is not known."""
        return -self.stack_pointer().offset if self.has_depth() else 0

    def unchanged_registers(self) -> u64:
        """Those that hold what they held on entry."""
        found: u64 = 0
        for register in range(STACK_POINTER + 1, self.context.steps.conventional):
            if is_as_entered(self.get(register), register):
                found |= bit(register)
        return found

    def get(self, register: Index) -> ValueRef:
        is_held = register < self.registers.count
        return self.registers.data[register] if is_held else self.rows.anything

    def put(self, register: Index, value: ValueRef) -> cython.int:
        while self.registers.count <= register:
            added = push(self.rows.arena, cython.address(self.registers), cython.sizeof(ValueRef))
            self.registers.data[added] = self.rows.anything
        self.registers.data[register] = value
        return 0

    def value(self, source: SourceRef) -> ValueRef:
        return source.constant if source.constant else self.get(source.register)

    def shared_value(self, source: SourceRef) -> ValueRef:
        """A value that is about to be copied, named if it is unknown so that copies stay tied."""
        value = self.value(source)
        is_plain = value.kind == ANYTHING or (value.kind == BIASED and not value.is_exact)
        if is_plain and not source.constant:
            value = self.rows.like(value)
            value.kind = UNKNOWN
            self.put(source.register, value)
        return value

    def assign(self, step: StepRef, value: ValueRef) -> None:
        self.put(step.target, value)
        if value.kind == NUMBER and step.forms_address:
            self.context.note_constant(value.base)
        elif points_to_frame(value):
            self.reach(value.offset)
        elif value.kind == PROCESS_STACK:
            self.context.process_stack = max(self.context.process_stack, -value.offset)

    # Slots

    def reach(self, offset: i64) -> None:
        """Note the use of the red zone."""
        context = self.context
        if offset < context.lowest and context.red_zone:
            context.lowest = min(context.lowest, max(offset, -self.depth() - context.red_zone))

    def find_slot(self, offset: i64) -> Index:
        """The position of the first that ends above an offset."""
        low: Index = 0
        high: Index = self.slots.count
        while low < high:
            middle = (low + high) // 2
            if self.slots.data[middle].offset + self.slots.data[middle].size > offset:
                high = middle
            else:
                low = middle + 1
        return low

    def slot(self, offset: i64, size: i64) -> ValueRef:
        """What is in the slot that has just this place and size, or NULL if there is none."""
        at = self.find_slot(offset)
        slot = self.slots.data + at
        is_there = at < self.slots.count and slot.offset == offset and slot.size == size
        return slot.value if is_there else cython.NULL

    def word_at(self, offset: i64) -> ValueRef:
        value = self.slot(offset, self.rows.word)
        return value if value else self.rows.anything

    def store_slot(self, offset: i64, size: i64, value: ValueRef) -> None:
        slots = cython.address(self.slots)
        first = end = self.find_slot(offset)
        while end < slots.count and slots.data[end].offset < offset + max(size, 1):
            end += 1
        added: Index = value.kind != ANYTHING and 0 < size <= self.rows.word
        self.rows.arena.grow(slots, cython.sizeof(FrameSlot), added)
        above = (slots.count - end) * cython.sizeof(FrameSlot)
        move_bytes(slots.data + first + added, slots.data + end, above)
        slots.count += first + added - end
        if added:
            slots.data[first] = FrameSlot(offset, size, value)

    # Operations

    def change_data(self, step: StepRef) -> None:
        if step.kind == COMPUTE:
            self.assign(step, self.compute(step))
        elif step.kind == COPY:
            self.assign(step, self.shared_value(cython.address(step.left)))
        elif step.kind == LOAD:
            self.assign(step, self.load(step))
        elif step.kind == STORE:
            self.store(step)
        elif step.kind == COMPARE:
            self.compare(step)
        elif step.kind == CLOBBER:
            self.clobber(step)

    def compute(self, step: StepRef) -> ValueRef:
        if step.operator == ADD:
            return self.add(step)
        left, right = self.value(cython.address(step.left)), self.value(cython.address(step.right))
        if step.operator == EITHER:
            return self.context.join(left, right)
        return compute(self.rows, left, step.operator, right)

    def add(self, step: StepRef) -> ValueRef:
        """The sum of a step's two operands."""
        left, right = self.value(cython.address(step.left)), self.value(cython.address(step.right))
        if step.right.is_offset and right.base == 0:
            return self.shared_value(cython.address(step.left))
        total = compute(self.rows, left, ADD, right)
        if total.kind == IN_FRAME:
            self.reach(total.offset)
        elif total.kind in (ANYTHING, ARGUMENT, BIASED) and not step.right.is_offset:
            if place := self.index_table(left, right):
                return place
            if place := self.index_table(right, left):
                return place
        return total

    def index_table(self, base: ValueRef, index: ValueRef) -> ValueRef:
        """The places that an unknown index may give, or NULL if the base is no table's."""
        if base.kind == NUMBER and self.context.may_be_table(base.base):
            places = self.rows.series(base.base, 1, 0, base.base)
            places.bias = bias_of(index)
            return places
        if base.kind == SERIES and self.context.program.tables.at(base.anchor):
            return self.rows.series(base.base, 1, 0, base.anchor)
        return base if base.kind == TABLE_CURSOR else cython.NULL

    def load(self, step: StepRef) -> ValueRef:
        places = self.add(step)
        if places.kind == FRAME:
            self.reach(places.offset)
            return self.load_slot(places.offset, step)
        value: ValueRef = cython.NULL
        while places:
            value = self.rows.choose(value, self.load_memory(first_member(places), step))
            places = places.rest
        return value

    def load_slot(self, offset: i64, step: StepRef) -> ValueRef:
        size: i64 = step.size
        if size > self.rows.word:
            return self.rows.anything
        value = self.slot(offset, size)
        if not value:
            value = self.rows.add(UNKNOWN)
            self.store_slot(offset, size, value)
        if size == self.rows.word:
            return value
        widen: cython.int = EXTEND if step.is_signed else TRUNCATE
        return compute(self.rows, value, widen, self.rows.number(8 * size))

    def load_memory(self, place: ValueRef, step: StepRef) -> ValueRef:
        program, rows = self.context.program, self.rows
        size: i64 = step.size
        if place.kind == NUMBER:
            address: Number = place.base
            if size > rows.word:
                return rows.anything
            if step.is_literal or program.is_constant(address):
                return rows.contents(program.read(address, size, step.is_signed != 0))
            if program.tables.at(address):
                return rows.entry(rows.series(place.base, size, 1), size, False)
            self.context.finds_vector_table |= address in program.cpu.vector_registers
            return rows.anything if program.section_at(address) else rows.add(FOREIGN)
        if is_foreign(place):
            return rows.add(FOREIGN)
        # One table indexes another.
        if place.kind == TABLE_ENTRY and program.tables.at(place.offset):
            place = rows.series(place.offset, place.stride, 0, place.offset)
        if place.kind == TABLE_CURSOR:
            return rows.entry(place, size, step.is_signed)
        if place.kind == SERIES:
            address = place.base
            is_here = (
                program.section_at(address)
                or program.tables.at(place.anchor)
                or program.tables.at(address + place.bias)
            )
            return rows.entry(place, size, step.is_signed) if is_here else rows.anything
        if place.kind == ARGUMENT and self.context.is_passed(place.register) and size == rows.word:
            field = rows.like(place)
            field.kind = FIELD
            return field
        return rows.anything

    def store(self, step: StepRef) -> None:
        context, source = self.context, cython.address(step.stored)
        value = self.shared_value(source)
        if source.constant and value.kind == NUMBER:
            context.note_constant(value.base)
        place = self.add(step)
        self.escape(value)
        if place.kind == FRAME:
            context.lowest = min(context.lowest, place.offset)
            self.store_slot(place.offset, step.size, value)
        elif place.kind == IN_FRAME:
            context.lowest_escape = BELOW_ANY_SLOT
            self.forget_slots()
        else:
            if step.size >= 4 and value.kind != ANYTHING:
                context.note_store(source, place, value)
            context.returns_twice |= value.kind == ARGUMENT and value.register == context.steps.link
            if self.escaped and place.kind != NUMBER:
                self.forget_slots()

    def escape(self, value: ValueRef) -> cython.bint:
        """Note that a value is no longer followed, and say whether it may lead to the frame."""
        if not points_to_frame(value):
            return False
        context, self.escaped = self.context, True
        if value.kind != FRAME:
            context.lowest_escape = BELOW_ANY_SLOT
        elif -value.offset <= self.depth() + context.red_zone:  # Else it is stale.
            context.lowest_escape = min(context.lowest_escape, value.offset)
        return True

    def forget_slots(self) -> None:
        """Forget the slots that an escaped pointer may have changed. The compiler's own stay."""
        context = self.context
        kept: Index = 0
        for at in range(self.slots.count):
            slot = self.slots.data[at]
            is_out_of_reach = slot.value.kind == FRAME and slot.offset < context.lowest_escape
            if not (is_out_of_reach or self.is_private(slot.value)):
                continue
            if (
                slot.value.kind == NUMBER
                and context.program.function_at(slot.value.base) is not None
            ):
                context.note_constant(slot.value.base)
                slot.value = self.rows.like(slot.value)
                slot.value.kind = UPPER_HALF
            self.slots.data[kept] = slot
            kept += 1
        self.slots.count = kept

    def is_private(self, value: ValueRef) -> cython.bint:
        """Whether this is something that only the compiler puts in a frame."""
        if value.kind == ARGUMENT:
            return not self.context.is_passed(value.register)
        if value.kind == NUMBER:
            return self.context.is_private_number(value.base)
        if value.kind == FRAME:
            return value.offset >= 0
        return value.kind in (UPPER_HALF, MISALIGNMENT)

    def clobber(self, step: StepRef) -> None:
        from_frame: cython.bint = False
        for at in range(step.size, step.size + step.sources):
            from_frame |= self.escape(self.get(step.registers[at]))
        for at in range(step.size):
            self.put(step.registers[at], self.rows.in_frame if from_frame else self.rows.anything)

    def compare(self, step: StepRef) -> None:
        left, right = cython.address(step.left), cython.address(step.right)
        if is_absent(left) or is_absent(right):
            self.comparison = cython.NULL
        else:
            self.comparison, self.compared = step, self.shared_value(left)
            self.compared_with = self.shared_value(right)

    def assume(self, relation: Relation) -> cython.bint:
        """Learn from the outcome of a comparison. False if that outcome is impossible."""
        if not self.comparison:
            return True
        left, right = self.compared, self.compared_with
        operand, other = cython.address(self.comparison.left), cython.address(self.comparison.right)
        if left.kind == FRAME and right.kind == FRAME and relation in ("==", "!="):
            if STACK_POINTER not in (operand.register, other.register):
                return True
            self.context.probes_stack = True  # The loop that probes a large frame a page at a time.
            return (left.offset == right.offset) == (relation == "==")
        if are_equal(left, right) and self.context.may_bound_a_list(left):
            return relation not in ("<", ">", "!=")
        if left.kind == NUMBER and relation in (">", ">="):
            relation = "<" if relation == ">" else "<="
            operand, left, right = other, right, left
        if right.kind != NUMBER or operand.constant:
            return True
        is_held = left.kind in (UNKNOWN, FOREIGN) and self.get(operand.register) == left
        if relation == "<":
            self.limit(operand.register, left, right.base)
        elif relation == "<=":
            self.limit(operand.register, left, right.base + 1)
        elif relation == "signed <=" and is_held and right.base < LONGEST_RANGE:
            bounded = self.rows.at_offset(BIASED, right.base)
            bounded.bias = left.bias
            self.put(operand.register, bounded)
        return True

    def limit(self, register: Index, value: ValueRef, count: u64) -> None:
        if not 0 < count <= LONGEST_RANGE or is_below(value, count) or points_to_frame(value):
            return
        if value.kind == NUMBER and value.base < count:
            return
        index = self.rows.series(0, 1, count)
        if are_same(self.get(register), value):
            self.put(register, index)
        if value.kind in (UNKNOWN, FOREIGN) or (value.kind == ARGUMENT and value.is_exact):
            self.substitute(value, index)
            if value.offset < 0:  # A test of `k - 9` bounds `k`.
                whole = value.other if value.other else self.rows.argument(value.register, True)
                self.substitute(whole, self.rows.series(magnitude(value.offset), 1, count))

    def substitute(self, value: ValueRef, known: ValueRef) -> None:
        for at in range(self.registers.count):
            if are_equal(self.registers.data[at], value):
                self.registers.data[at] = known
        for at in range(self.slots.count):
            if are_equal(self.slots.data[at].value, value):
                self.slots.data[at].value = known

    def expect_second_return(self) -> None:
        """When `setjmp` returns again, the code after it may have changed any variable."""
        self.escape(self.rows.in_frame)
        self.forget_slots()

    def pass_trap(self) -> None:
        """Step over code that is given the arguments, and that keeps every register."""
        for at in range(self.context.steps.arguments):
            self.escape(self.get(FIRST_ARGUMENT + at))
        if self.escaped:
            self.forget_slots()
        self.comparison = cython.NULL

    def pass_call(self, preserved: u64) -> None:
        """Step over a call that keeps these registers."""
        self.pass_trap()
        self.registers.count = self.context.steps.conventional
        for register in range(STACK_POINTER + 1, self.registers.count):
            if not preserved & bit(register):
                self.registers.data[register] = self.rows.anything


@cython.cfunc
@cython.exceptval(check=False)
def is_absent(source: SourceRef) -> cython.bint:
    return source.constant != cython.NULL and source.constant.kind == ANYTHING


def entry_state(context: Context) -> State:
    steps, rows = context.steps, context.rows
    pushed: i64 = context.machine.pushed_by_call
    state: State = State(context)
    for register in range(steps.conventional):
        state.put(register, steps.entry_values[register])
    for name, value in context.program.fixed_registers.items():
        state.put(steps.number_of(name), rows.number(value))
    state.put(STACK_POINTER, rows.at_offset(FRAME, -pushed))
    if pushed:
        state.store_slot(-pushed, rows.word, rows.argument(steps.link, True))
    return state
