"""Finding the pointers that were made from numbers.

The sets hold what an address was copied or computed from. A program may also rebuild one from bits
that it tested, from digits, or from an offset that the link worked out, and then no instruction
leads back to the source. However that is done, arithmetic makes the result. So each result of
arithmetic is marked, and the marks follow the copies that the solver has found. A marked pointer
may be any address that the program has examined, and one made from an offset may be any at all.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import reduce
from operator import or_

from fitlink.stack.flow.constraints import NUMERIC, Access, Constraints, Operand, Sum
from fitlink.stack.flow.members import MARKS, UNKNOWN
from fitlink.stack.flow.regions import NOWHERE, Place, Region, timeless
from fitlink.stack.flow.solver import Solver
from fitlink.stack.flow.terms import (
    BYTE,
    FRAME,
    ORIGIN,
    Arithmetic,
    Term,
    Terms,
    is_exact,
    is_number,
    is_plain,
    uncarried,
)
from fitlink.stack.frames.operations import Operator, signed
from fitlink.stack.program import LOWEST_DISTINCT_ADDRESS, Executable

COMPUTED = 1  # The value is a result of arithmetic,
PLAINLY = 2  # and no index can since have mixed it up with another field,
FAR = 4  # and the arithmetic did more than set or clear a tag.
NUMBER = 8  # It belongs to no object,
OFFSET = 16  # and is a number added to an address that is outside the image or starts a memory.
LOADED = 32  # It was loaded through such a sum.
LARGEST_TAG, MEMORY_ALIGNMENT = 3, 1 << 16
A_NUMBER: Terms = frozenset([Term(NUMERIC, role=ORIGIN)])


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def origins_in(terms: Terms) -> Terms:
    return frozenset([one for one in terms if one.role == ORIGIN])


def is_at_most(terms: Terms, most: int) -> bool:
    return all(
        is_number(one) and (one.span > 0 or not one.stride) and abs(one.offset) + one.span <= most
        for one in uncarried(terms)
    )


def starts_memory(program: Executable, address: int) -> bool:
    """Offsets are counted from such an address, whichever object happens to lie there."""
    return not address % MEMORY_ALIGNMENT and not program.section_at(address - 1)


class Sums:
    """The arithmetic of one function. A sum belongs to an object if either operand does."""

    def __init__(self, program: Executable, arithmetic: Arithmetic) -> None:
        self.program, self.arithmetic = program, arithmetic
        # By the variable that stands for a result: its operands, and whether one is only a tag.
        self.sums: dict[int, tuple[tuple[Terms, ...], bool]] = {}
        self.examined: set[Term] = set()

    def origin(
        self, site: Hashable, left: Terms, operator: Operator, right: Terms, result: Terms
    ) -> Terms:
        if operator == "either":
            return origins_in(left | right)
        if all(is_exact(one, FRAME) for one in result):
            return frozenset()
        if operator != "+":
            self.examined |= left | right
        if all(is_exact(one) or is_exact(one, FRAME) for one in result) or is_at_most(result, BYTE):
            return frozenset()
        operands: tuple[Terms, ...]
        if operator in ("+", "|"):
            operands = left, right
            is_tag = any(is_at_most(one, LARGEST_TAG) for one in operands)
        elif operator == "-":
            operands, is_tag = (left,), is_at_most(right, LARGEST_TAG)
        elif operator == "&" and (cleared := self.cleared_by(right)):
            operands, is_tag = (left,), cleared <= LARGEST_TAG
        elif operator == "&" and (cleared := self.cleared_by(left)):
            operands, is_tag = (right,), cleared <= LARGEST_TAG
        else:
            return A_NUMBER
        self.sums[variable := self.arithmetic.variable((site, ORIGIN))] = operands, is_tag
        return frozenset([Term(variable, role=ORIGIN)])

    def cleared_by(self, masks: Terms) -> int:
        """The low bits that a mask clears, if it only aligns an address."""
        bits = 8 * self.program.word
        cleared = union(signed(~one.offset, bits) if is_exact(one) else -1 for one in masks)
        return cleared if 0 < cleared < LOWEST_DISTINCT_ADDRESS else 0

    def compare(self, values: Iterable[Terms], *, is_with_zero: bool) -> None:
        """To test a pointer for null tells nothing of its address."""
        terms = (one for value in values for one in value)
        self.examined.update(one for one in terms if not (is_with_zero and is_plain(one)))

    def examined_addresses(self) -> Terms:
        variables = (Term(one.source) for one in self.examined if one.source >= 0)
        constants = (one for one in self.examined if one.source < 0 and one.role == "pointer")
        fixed = (Term(one.source, one.offset) for one in constants if one.source >= FRAME)
        return frozenset([*variables, *fixed])

    def constraints(self) -> Iterator[Sum]:
        for variable, (operands, is_tag) in self.sums.items():
            is_step = len(operands) == 1 or any(all(map(is_small, one)) for one in operands)
            is_in_bytes = all(one.stride <= 1 for terms in operands for one in terms)
            pointers = [one for one in operands if any(term.role == "pointer" for term in one)]
            based = [one for one in pointers if not is_step and self.has_base(one, is_in_bytes)]
            others = tuple(operand_of(one) for one in pointers if one not in based)
            yield Sum(variable, others, bool(based), is_step, is_tag and bool(others), is_in_bytes)

    def has_base(self, terms: Terms, is_in_bytes: bool) -> bool:
        program = self.program
        for address in (one.offset for one in terms if is_exact(one) and not is_number(one)):
            is_outside = not (program.section_at(address) or program.section_at(address - 1))
            if is_outside or (is_in_bytes and starts_memory(program, address)):
                return True
        return False


def is_small(term: Term) -> bool:
    return is_exact(term) and is_number(term)


def operand_of(terms: Terms) -> Operand:
    variables = [one.source for one in terms if is_plain(one)]
    is_copy = all(is_plain(one) for one in terms if one.role in ("pointer", ORIGIN))
    return Operand(variables, [one.source for one in origins_in(terms)], is_copy)


class Origins:
    """The marks of the whole program's variables."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.marks: dict[int, int] = {}
        self.numbers = [solver.parsed]
        self.sums: list[tuple[int, Sum]] = []  # Each after the base of its variables.
        self.pieces: list[Access] = []
        self.edges: dict[int, list[int]] = {}  # Those that carry marks, and no addresses.
        self.loads: dict[int, list[int]] = {}  # What is loaded through each variable.
        self.kept: dict[int, int] = {}  # The marks that pass through memory that is indexed.
        self.examined: list[int] = []
        self.lent: list[int] = []  # A library may print these, or read all that they point to.

    def add_function(self, base: int, found: Constraints, *, may_rebuild: bool) -> None:
        for target, source in found.origins:
            self.edges.setdefault(base + source, []).append(base + target)
        if may_rebuild:
            self.numbers.append(base + NUMERIC)
            self.examined.append(base + found.examined)
            self.sums += ((base, one) for one in found.sums)
            self.pieces += (one._replace(address=base + one.address) for one in found.pieces)

    # Marking

    def mark(self) -> None:
        solver, word = self.solver, self.solver.program.word
        self.marks, self.loads = {}, {}
        for access in solver.accesses:
            if not access.is_store:
                self.loads.setdefault(access.address, []).append(access.value)
        accessed = (one for each in solver.memory.values() for one in (each.stores, each.loads))
        self.kept = {
            variable: COMPUTED | LOADED | (0 if touched.stride % word else NUMBER | OFFSET)
            for each in accessed
            for touched, variable in each.items()
            if touched.stride
        }
        fresh = [(one, COMPUTED | PLAINLY | FAR | NUMBER) for one in self.numbers]
        for base, one in self.sums:
            fresh.append((base + one.target, COMPUTED | PLAINLY | (0 if one.is_tag else FAR)))
        fresh += self.overwritten()
        starts = self.starts_of_memories()
        while fresh:
            self.spread(fresh)
            learnt = (
                (base + one.target, self.of_sum(base, one, starts)) for base, one in self.sums
            )
            fresh = [(target, marks) for target, marks in learnt if marks & ~self.marks[target]]

    def spread(self, pending: list[tuple[int, int]]) -> None:
        copies, steps = self.solver.copies, self.solver.steps
        while pending:
            variable, marks = pending.pop()
            held = self.marks.get(variable, 0)
            if not (marks := marks & self.kept.get(variable, marks) & ~held):
                continue
            self.marks[variable] = held | marks
            for targets in (copies[variable], steps.get(variable), self.edges.get(variable)):
                pending += [(target, marks) for target in targets or ()]
            if marks & OFFSET:
                loaded = self.loads.get(variable, ())
                pending += [(value, NUMBER | OFFSET | LOADED) for value in loaded]

    def overwritten(self) -> Iterator[tuple[int, int]]:
        """What is loaded from where a part of a word is stored."""
        solver = self.solver
        stores = {(solver.sets[one.address], one.size, one.is_direct): one for one in self.pieces}
        written = {
            (place.region, solver.touched(access, place)[0])
            for (bits, _, _), access in stores.items()
            for place in self.places(bits)
            if place.region in solver.memory and not solver.memory[place.region].is_constant
        }
        for region, touched in written:
            is_word = region.end - region.start <= solver.program.word
            is_sure = region.kind == "image" and (is_word or not touched.stride)
            for other, variable in solver.memory[region].loads.items():
                if touched.overlaps(other):
                    yield variable, COMPUTED | (NUMBER if is_sure else 0)

    def starts_of_memories(self) -> int:
        solver, program = self.solver, self.solver.program
        starts = {one for one in program.section_starts if starts_memory(program, one)}
        places = (solver.regions.place(one) for one in starts)
        return union(solver.bit(one) for one in places if one.region.kind == "image")

    def of_sum(self, base: int, result: Sum, starts: int) -> int:
        """The marks that follow from those of the operands."""
        solver, is_unowned = self.solver, True
        bases = solver.bit(NOWHERE) | (starts if result.is_in_bytes else 0)
        found = OFFSET if result.has_base else 0
        for variables, origins, is_copy in result.operands:
            marks = union(self.marks.get(base + one, 0) for one in (*variables, *origins))
            bits = union(solver.sets[base + one] for one in variables) & ~MARKS & ~solver.text
            is_base = not result.is_step and bits & bases
            # The first step from null may only name a field.
            is_empty = is_copy and not bits and (marks & COMPUTED or not result.is_step)
            is_unowned &= bool(marks & NUMBER or is_base or is_empty)
            found |= marks & (FAR | OFFSET) | (OFFSET if is_base else 0)
        return found | NUMBER if is_unowned else found & FAR

    # What the marked variables may hold

    def places(self, bits: int) -> list[Place]:
        """An address that is made again from a number may be used at any moment."""
        members = self.solver.members
        found = members.each(bits & ~members.functions)
        places = (member.place for member in found if member.home.has_offsets)
        return [timeless(one) if one.region.moment else one for one in places]

    def exposed(self) -> int:
        """The functions and the objects whose addresses the program may have learnt."""
        solver = self.solver
        lent = union(solver.sets[one] for one in self.lent)
        found = lent | union(solver.sets[one] for one in self.examined)
        found |= union(solver.sets[whole] for _, whole in solver.pieces)
        found |= union(solver.sets[one] for one in solver.steps) & solver.members.functions
        for region in {place.region for place in self.places(lent)}:
            found |= self.held_in(region)
        if found & UNKNOWN or lent & solver.escapes:
            found |= solver.members.functions
        regions = {place.region for place in self.places(found)}
        objects = union(solver.bit(Place(region, 0, 1)) for region in regions)
        return union([objects, found & solver.members.functions, found & solver.escapes])

    def held_in(self, region: Region) -> int:
        solver, contents = self.solver, self.solver.contents(region)
        initial = union(solver.address(value) for _, value in contents.initial)
        return initial | union(solver.sets[one] for one in contents.stores.values())

    def widen_accesses(self, objects: int) -> None:
        solver = self.solver
        nothing = MARKS | solver.text | solver.bit(NOWHERE)
        for access in solver.accesses:
            marks = self.marks.get(access.address, 0)
            if marks & NUMBER:
                solver.add(access.address, objects)
            if marks & OFFSET and access.is_store:
                solver.add(solver.stored_anywhere, solver.sets[access.value] & ~nothing)

    def of_call(self, pointer: int) -> int:
        """A pointer that may also be that of a variable has been mixed up with another field."""
        solver, marks = self.solver, self.marks.get(pointer, 0)
        bits = solver.sets[pointer] if marks else 0
        is_constant = all(solver.regions.is_constant(one.region) for one in self.places(bits))
        return marks if is_constant and not bits & solver.escapes else marks & ~(PLAINLY | FAR)
