"""Giving variables to the values that the reading of a function found, and relating them."""

from __future__ import annotations

from cython.cimports.fitlink.stack.flow.terms import Term, is_exact, is_number

from fitlink.stack.dataflow.lifetimes import Lifetimes, Moment, Point
from fitlink.stack.flow.constraints import (
    INHERITED,
    STACK_ARGUMENTS,
    Access,
    Call,
    Constraints,
    Difference,
    Step,
)
from fitlink.stack.flow.library import leads_to_text
from fitlink.stack.flow.reader import NOTHING, FunctionReader
from fitlink.stack.flow.regions import SAVED_REGISTERS, TEXT, Place
from fitlink.stack.flow.terms import (
    CARRIED,
    FRAME,
    ORIGIN,
    SAVED,
    TEMPORARY,
    UNKNOWN,
    Terms,
    copied_values,
)


class ConstraintBuilder:
    def __init__(self, reader: FunctionReader, lifetimes: Lifetimes | None = None) -> None:
        self.reader, self.lifetimes, self.constraints = reader, lifetimes, Constraints()
        self.program, self.machine, self.bases = reader.program, reader.machine, reader.bases
        self.arithmetic, self.variable = reader.arithmetic, reader.variable
        self.is_text = reader.is_text
        self.constraints.uses_process_stack = reader.uses_process_stack
        self.held: dict[tuple[Terms, Moment], int] = {}

    def build(self) -> Constraints:
        found = self.constraints
        copied = copied_values(self.reader.accesses.values())
        for (point, _), (address, value, size, is_store, is_direct) in self.reader.accesses.items():
            moment = self.moment(point, address, size) if is_direct and self.lifetimes else ()
            pointer = self.hold_slots(address, moment) if is_direct else self.hold(address)
            is_copy = not copied.isdisjoint(value)
            found.accesses.append(
                Access(pointer, self.hold(value), size, is_store, is_direct, point[1], is_copy)
            )
        for (_, is_direct), (address, size) in self.reader.pieces.items():
            pointer = self.hold(address) if not is_direct else self.hold_slots(address)
            found.pieces.append(Access(pointer, 0, size, True, is_direct))
        found.sums += self.reader.origins.constraints()
        found.examined = self.hold(self.reader.origins.examined_addresses())
        for point, (target, arguments, stack, results) in self.reader.calls.items():
            moment = self.lifetimes.moment(point) if self.lifetimes else ()
            stacked = self.hold_slots(stack) if self.is_text else self.hold(stack, moment)
            held = (self.hold(one, moment) for one in arguments)
            passed = (*enumerate(held), (STACK_ARGUMENTS, stacked))
            third = min(arguments[2])
            length = third.offset if len(arguments[2]) == 1 and is_exact(third) else None
            found.calls_inherited |= target == {Term(SAVED)}
            for callee in self.reader.callees[point[1]]:
                pointer = self.hold(target) if callee is None else 0
                unlike = self.reader.comparisons.unlike.get(target)
                found.calls.append(Call(point[1], callee, pointer, passed, results, length, unlike))
        for variable, (left, right) in self.reader.differences.items():
            found.differences.append(Difference(variable, self.hold(left), self.hold(right)))
        if found.uses_process_stack:
            found.addresses.append((self.variable(SAVED_REGISTERS), Place(SAVED_REGISTERS, 0, 1)))
        for variable, terms in self.arithmetic.inputs.items():
            for term in terms:
                self.constrain(variable, term)
        found.variables = len(self.arithmetic.variables)
        return found

    def moment(self, point: Point, slots: Terms, size: int) -> Moment:
        assert self.lifetimes
        words = {word for slot in slots for word in self.reader.words(slot.offset, size)}
        return self.lifetimes.moment(point, words)

    def hold_slots(self, slots: Terms, moment: Moment = ()) -> int:
        variable = self.variable(("slots", slots, moment))
        if moment:
            self.constraints.moments[variable] = moment
        self.constraints.in_frame += (
            Step(variable, FRAME, slot.offset, slot.stride) for slot in slots
        )
        return variable

    def hold(self, terms: Terms, moment: Moment = ()) -> int:
        """A variable that has this value. Its addresses in the frame have the moment."""
        terms = frozenset(term for term in terms if not is_number(term))
        if len(terms) == 1 and (term := min(terms)).source >= 0 and term == Term(term.source):
            return term.source
        key = terms, moment if moment and any(term.source == FRAME for term in terms) else ()
        if key not in self.held:
            variable = self.held[key] = self.variable(key)
            if key[1]:
                self.constraints.moments[variable] = moment
            for term in terms:
                self.constrain(variable, term)
        return self.held[key]

    def constrain(self, variable: int, term: Term) -> None:
        found, offset, stride, span = self.constraints, term.offset, term.stride, term.span
        source, role = INHERITED if term.source == SAVED else term.source, term.role
        if source in (UNKNOWN, TEMPORARY):
            found.unknown.append(variable)
        elif role == ORIGIN:
            found.origins.append((variable, source))
        elif role == CARRIED:
            found.carries.append((variable, source))
        elif self.is_text and leads_to_text(self.program, term):
            found.addresses.append((variable, Place(TEXT, 0, 1)))
        elif source >= 0:
            step = (offset, stride, span) if role == "pointer" else (0, 1)
            found.steps.append(Step(variable, source, *step))
        elif source == FRAME:
            found.in_frame.append(Step(variable, FRAME, offset, stride, span))
            if offset >= 0:
                found.steps.append(Step(variable, STACK_ARGUMENTS, offset, stride))
            elif offset >= self.lowest_spilled_argument():
                found.steps.append(Step(variable, STACK_ARGUMENTS, 0, self.program.word))
        elif role == "pointer":
            functions = set(map(self.program.function_at, (offset, offset - term.bias, term.first)))
            found.addresses += ((variable, start) for start in functions if start is not None)
            if stride or not (self.program.thumb_bit and self.program.function_at(offset)):
                candidates = self.bases.of_term(term, self.reader.summary.constants)
                for place in candidates.certain:
                    if span > 0 and not place.span and place.region.kind == "image":
                        place = place._replace(offset=offset, span=span)
                    found.addresses.append((variable, place))
                found.neighbours += ((variable, *one) for one in candidates.others())

    def lowest_spilled_argument(self) -> int:
        """A variadic function stores its arguments in registers just below those on the stack."""
        word, count = self.program.word, len(self.machine.arguments)
        spills = Term(count - 1) in self.reader.slots.get(-word, NOTHING)
        return -word * count if spills else 0
