"""Values within one function, as what they were computed from.

A value is a set of terms, any of which it may be. Offsets are summed here, before any object is
chosen, because compilers pass through addresses that belong to other objects: gcc reaches many
variables from one anchor, and starts a loop one element early.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from math import gcd
from typing import TypeAlias

import cython

from fitlink.stack.flow.overlap import BACKWARDS, UNLIMITED
from fitlink.stack.flow.regions import Regions
from fitlink.stack.frames.operations import Number, Operator, signed
from fitlink.stack.frames.values import fold
from fitlink.stack.program import LOWEST_DISTINCT_ADDRESS, Executable

# The sources that are not variables. SAVED is what the caller left in its own registers, and
# TEMPORARY what it left in the others, as it does a nested function's static chain.
CONSTANT, FRAME, UNKNOWN, SAVED, TEMPORARY = -1, -2, -3, -4, -5
# After this many results from one object, an addition is taken to be in a loop.
MOST_RESULTS = 6
MOST_OBJECTS = 64
# The most terms of one kind that a value keeps apart.
MOST_TERMS, MOST_ADDRESSES = 3, 16
BYTE, HALF = 0xFF, 0xFFFF
CARRIED, ORIGIN = "carried", "origin"
LINEAR = ("+", "-", "either")


class Term:
    """`source + offset + stride * n`, if the role is "pointer".

    Otherwise it is the number `offset + stride * n`, made from the source. An "index" no longer
    leads to its source once it is added to a pointer. What is "mixed" does: it may be a piece of
    an address, or the distance between two. What is CARRIED is no value of its own. It stands for
    the addresses in an operand that the other terms have lost, since `base + offset` and
    `limit - rest` may put one together again. Nor is an ORIGIN, which names the arithmetic
    that the value may be the result of.
    """

    def __init__(
        self,
        source: int,
        offset: Number = 0,
        stride: Number = 0,
        role: str = "pointer",
        span: Number = 0,
        bias: Number = 0,
        first: Number = 0,
    ) -> None:
        self.source, self.offset, self.stride, self.role = source, offset, stride, role
        self.span = span  # If `n` is an index that counts from `offset`, the most that it adds.
        self.bias = (
            bias  # The part of a constant address that came with an index, or was taken off.
        )
        self.first = first  # An address that a loop has been at, if it steps a constant address.
        # A string's hash differs from run to run, and the order of a set must not.
        self.digest = hash((source, offset, stride, role == "pointer"))

    def fields(self) -> tuple[int, int, int, str, int, int, int]:
        return self.source, self.offset, self.stride, self.role, self.span, self.bias, self.first

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Term):
            return False
        term: Term = other
        return self.digest == term.digest and self.fields() == term.fields()

    def __lt__(self, other: Term) -> bool:
        return self.fields() < other.fields()

    def __hash__(self) -> int:
        return self.digest


Terms: TypeAlias = frozenset[Term]

NUMBER = Term(CONSTANT, 0, 1, "index", UNLIMITED)
ANY_NUMBER: Terms = frozenset([NUMBER])
ANYTHING: Terms = frozenset([Term(UNKNOWN)])


def is_exact(term: Term, source: cython.Py_ssize_t = CONSTANT) -> bool:
    return term.source == source and not term.stride


def is_number(term: Term) -> bool:
    return term.source == CONSTANT and term.role == "index"


def is_plain(term: Term) -> bool:
    return term.source >= 0 and term == Term(term.source)


def copied_values(accesses: Iterable[tuple[Terms, Terms, int, bool, bool]]) -> set[Term]:
    """The values that are loaded by an index, and stored by an index as they are."""
    moved: dict[bool, set[Term]] = {False: set(), True: set()}
    for address, value, _, is_store, _ in accesses:
        if any(term.stride for term in address):
            moved[is_store].update([one for one in value if one.role != ORIGIN])
    return moved[False] & moved[True]


def uncarried(terms: Terms) -> Terms:
    term: Term
    for term in terms:
        if term.role in (CARRIED, ORIGIN):
            values = [one for one in terms if one.role not in (CARRIED, ORIGIN)]
            return frozenset(values) or ANY_NUMBER
    return terms


def at_most(most: int, stride: int) -> Term:
    """A multiple of `stride` that a mask or a shift has limited."""
    return Term(CONSTANT, 0, stride if most else 0, "index", most)


@cython.cfunc
def span_of_sum(base: Term, index: Term) -> int:
    if BACKWARDS in (base.span, index.span):
        return base.span if is_exact(index) else 0
    if (base.stride and not base.span) or (index.stride and not index.span):
        return 0
    if index.role == "pointer" and index.source != CONSTANT:  # It is a number of any size.
        return UNLIMITED if index.source != FRAME else 0
    return min(base.span + index.span, UNLIMITED)


@cython.final
@cython.cclass
class Arithmetic:
    """`formed` holds the small numbers that the function may use as addresses."""

    regions: Regions
    program: Executable
    formed: set[int]
    bits: Number
    variables: dict[Hashable, int] = cython.declare(dict, visibility="readonly")
    # What flows into the variables that stand for terms.
    inputs: dict[int, set[Term]] = cython.declare(dict, visibility="readonly")
    results: dict[Hashable, dict[Hashable, set[Term]]]

    def __init__(self, regions: Regions, formed: set[int], first_variable: int) -> None:
        self.regions, self.program, self.formed = regions, regions.program, formed
        self.bits = 8 * self.program.word
        self.variables = {number: number for number in range(first_variable)}
        self.inputs, self.results = {}, {}

    def variable(self, name: Hashable) -> int:
        return self.variables.setdefault(name, len(self.variables))

    def join(self, name: Hashable, old: Terms, new: Terms) -> Terms:
        """Cover both values. Where there are many terms of a kind, one stands for them for good."""
        kinds: dict[str, list[Term]] = {}
        kind: str
        for term in old | new:
            is_address = term.source in (CONSTANT, FRAME) and term.role == "pointer"
            kind = "address" if is_address else "number" if is_number(term) else term.role
            kinds.setdefault(kind, []).append(term)
        joined: list[Term] = []
        for kind, terms in kinds.items():
            most = MOST_ADDRESSES if kind == "address" else MOST_TERMS
            if len(terms) <= most and (name, kind) not in self.variables:
                joined += terms
                continue
            self.variable((name, kind))
            variable = self.variable((name, "pointer" if kind == "address" else kind))
            if kind != "number":
                self.give(variable, frozenset(terms))
            if kind in ("address", "pointer"):
                joined.append(Term(variable))
            else:
                stride = gcd(*(step for term in terms for step in (term.offset, term.stride)))
                source = CONSTANT if kind == "number" else variable
                # The offsets of an index that is no loop's counter may be those of fields.
                counts = all(one.span > 0 or not one.stride for one in terms) and (
                    min(one.offset for one in terms) == 0
                    and all(one.offset <= MOST_TERMS * stride for one in terms)
                )
                if not counts or (name, kind, "lost") in self.variables:
                    counts = not self.variable((name, kind, "lost"))
                joined.append(Term(source, 0, stride, terms[0].role, UNLIMITED if counts else 0))
        return frozenset(joined)

    def give(self, variable: int, terms: Terms) -> None:
        self.inputs.setdefault(variable, set()).update(terms - {Term(variable)})

    @cython.ccall
    def constant(self, value: int, may_be_address: object = False) -> Term:
        value %= 1 << self.bits
        number = signed(value, self.bits)
        is_formed = may_be_address or (value in self.formed and self.regions.may_matter(value))
        is_near = is_formed and self.program.section_at(value)
        if abs(number) >= LOWEST_DISTINCT_ADDRESS or (value and is_near):
            return Term(CONSTANT, value)
        return Term(CONSTANT, number, 0, "index")

    @cython.ccall
    def mixed(self, term: Term) -> Term:
        """Some function of a term, from which its address may yet be put together."""
        if is_number(term) or (is_exact(term) and not self.program.section_at(term.offset)):
            return NUMBER
        if term.role in (CARRIED, ORIGIN):
            return term
        source = term.source
        if source in (SAVED, TEMPORARY):  # The rest of a register of which only a part was set.
            return NUMBER
        if source in (CONSTANT, FRAME):
            source = self.variable(("held", term))
            self.inputs[source] = {term}
        return Term(source, 0, 1, "mixed", UNLIMITED)

    def mix(self, terms: Terms) -> Terms:
        return frozenset(map(self.mixed, terms)) or ANY_NUMBER

    def carried(self, left: Terms, operator: Operator, right: Terms, result: Terms) -> Terms:
        """What a result has lost of its operands."""
        term: Term
        kept, sources = set(), set()
        has_address = False
        for term in result:
            kept.add(term.source)
            if term.source == CONSTANT and term.role == "pointer":
                has_address |= self.program.section_at(term.offset) is not None
        for term in left | right:
            if term.role == ORIGIN:
                continue
            is_constant = is_exact(term) and not is_number(term)
            is_function = is_constant and operator == "-" and self.program.function_at(term.offset)
            if is_function or (is_constant and not has_address):
                term = self.mixed(term)
            sources.add(term.source)
        return frozenset([Term(one, 0, 1, CARRIED) for one in sources - kept if one >= 0])

    def compute_in_text(
        self, site: Hashable, left: Terms, operator: Operator, right: Terms
    ) -> Terms:
        is_moved = operator in LINEAR and len(right) == 1 and all(is_exact(one) for one in right)
        if not (is_moved or operator == "either" or all(is_exact(one) for one in left | right)):
            return ANY_NUMBER
        terms = self.compute(site, left, operator, right)
        return frozenset(NUMBER if one.stride else one for one in terms)

    def compute(self, site: Hashable, left: Terms, operator: Operator, right: Terms) -> Terms:
        if operator == "either":
            return left | right
        results: set[Term] = set()
        for first in left:
            for second in right:
                for term in self.combine(first, operator, second):
                    results.add(self.widen(site, term, first, second))
        return frozenset(results)

    def combine(self, left: Term, operator: Operator, right: Term) -> Iterator[Term]:
        if is_exact(left) and is_exact(right):
            modulus = 1 << self.bits
            value = fold(left.offset % modulus, operator, right.offset % modulus, self.bits)
            is_moved = operator in ("+", "-") and is_number(left) != is_number(right)
            # `movt` clears the upper half of a register, and then sets it.
            is_movt = left.offset < LOWEST_DISTINCT_ADDRESS and (
                (operator, right.offset) == ("&", HALF)
                or (operator == "|" and not right.offset & HALF)
            )
            yield self.constant(value, is_moved or (is_movt and not is_number(left)))
            if operator not in ("+", "-") and not (is_movt and self.is_kept(left, value)):
                yield from {self.mixed(left), self.mixed(right)} - {NUMBER}
        elif operator == "+":
            yield from self.add(left, right)
        elif operator == "-":
            yield from self.subtract(left, right)
        elif operator == "*" and is_exact(left):
            yield self.scale(right, left.offset)
        elif operator == "*" and is_exact(right):
            yield self.scale(left, right.offset)
        elif operator == "<<" and is_exact(right) and 0 <= right.offset < self.bits:
            yield self.scale(left, 1 << right.offset)
        elif operator == "&" and any(
            is_exact(one) and 0 <= one.offset < BYTE for one in (left, right)
        ):
            mask = (left if is_exact(left) else right).offset
            yield at_most(mask, mask & -mask)
        elif operator == ">>" and is_exact(right) and self.bits - 8 < right.offset < self.bits:
            # Thumb-1 masks with two shifts.
            zeros = gcd(left.offset, left.stride, 1 << self.bits) if left.role != "pointer" else 1
            stride, most = max(zeros >> right.offset, 1), (1 << self.bits - right.offset) - 1
            yield at_most(most - most % stride, stride)
        elif operator == "&" and is_exact(left, FRAME) and is_exact(right) and right.offset < 0:
            # As the walk of the frame has it, so that the two agree on the stack pointer.
            yield Term(FRAME, left.offset + min(0, right.offset + self.program.word))
        elif operator == "&" and is_exact(left) != is_exact(right):  # A mask is no address.
            yield self.mixed(right if is_exact(left) else left)
        else:
            yield from (self.mixed(left), self.mixed(right))
            if operator == "|":  # It may add an offset to an address that is outside the image.
                for one in (left, right):
                    if is_exact(one) and not is_number(one):
                        yield Term(CONSTANT, one.offset, 1, "pointer", 0, one.bias, one.offset)

    @cython.cfunc
    def is_kept(self, term: Term, value: int) -> bool:
        """Whether a constant is still an address, and has not been given a tag."""
        return value == term.offset or self.program.section_at(value) is not None

    @cython.cfunc
    def scale(self, term: Term, factor: int) -> Term:
        factor = signed(factor, self.bits)
        if not factor:
            return self.constant(0)
        offset = signed(term.offset * factor, self.bits) if term.source != FRAME else 0
        stride = abs(factor) * (1 if term.role == "pointer" else term.stride)
        if stride >= LOWEST_DISTINCT_ADDRESS or abs(offset) >= LOWEST_DISTINCT_ADDRESS:
            mixed = self.mixed(term)
            zeros = factor & -factor if factor >= LOWEST_DISTINCT_ADDRESS else 1
            return Term(mixed.source, 0, zeros, mixed.role, mixed.span)
        source, span = self.mixed(term).source, 0
        if factor > 0 and term.source != FRAME and (term.span > 0 or not term.stride):
            is_limited = term.span and term.role != "pointer"
            span = min(term.span * factor, UNLIMITED) if is_limited else UNLIMITED
        return Term(source, offset, stride, "mixed" if term.role == "mixed" else "index", span)

    @cython.cfunc
    def rank(self, term: Term) -> int:
        """Of two terms that are added, the one of higher rank is the pointer."""
        if term.role != "pointer":
            return int(term.source != CONSTANT)
        if term.source == CONSTANT:
            is_distinct = term.offset >= LOWEST_DISTINCT_ADDRESS
            return 3 if is_distinct and self.program.section_at(term.offset) else 2
        return 3 if term.source == FRAME else 2

    def add(self, left: Term, right: Term) -> Iterator[Term]:
        for base, index in ((left, right), (right, left)):
            if self.rank(base) >= self.rank(index):
                yield self.displace(base, index)
            elif base.role == "mixed":
                yield self.mixed(base)

    @cython.cfunc
    def displace(self, base: Term, index: Term) -> Term:
        is_known = index.role != "pointer" or index.source == CONSTANT
        distance = signed(index.offset, self.bits) if index.source != FRAME else 0
        stride = gcd(base.stride, index.stride if is_known else 1)
        bias, offset = base.bias, signed(base.offset + distance, self.bits)
        if base.source == CONSTANT and base.role == "pointer":
            offset %= 1 << self.bits
            bias += distance if distance < 0 or not is_exact(index) else 0
        return Term(
            base.source, offset, stride, base.role, span_of_sum(base, index), bias, base.first
        )

    def subtract(self, left: Term, right: Term) -> Iterator[Term]:
        if is_exact(right):
            yield self.displace(left, Term(CONSTANT, -right.offset, 0, "index"))
            return
        step = 1 if right.role == "pointer" else right.stride
        known = 0 if right.role == "pointer" else right.offset
        # The pointer may be just past its object, so one step back is as likely as none.
        yield self.displace(left, Term(CONSTANT, -known, step, "index"))
        yield self.displace(left, Term(CONSTANT, -known - step, step, "index"))
        if right.role == "pointer":
            yield self.mixed(left)

    @cython.cfunc
    def widen(self, site: Hashable, result: Term, left: Term, right: Term) -> Term:
        """Cover the results of every turn of a loop with one term."""
        if result in (left, right):
            return result
        is_address = result.source == CONSTANT and result.role == "pointer"
        groups = self.results.setdefault(site, {})
        for earlier in (left, right):
            is_alike = (earlier.source, earlier.role) == (result.source, result.role)
            if is_alike and earlier in groups.get(self.group(earlier), ()):
                step = result.offset - earlier.offset
                other = right if earlier is left else left
                is_down = step < 0 and is_exact(other) and (earlier.span < 0 or not earlier.stride)
                if is_down and result.role == "pointer" and (result.span < 0 or not result.stride):
                    return self.descending(groups, earlier, step)
                is_forward = step > 0 and all(
                    one.span > 0 or not one.stride for one in (left, right)
                )
                return self.stepping(groups, earlier, (result.stride, step), step * is_forward)
        group = self.group(result)
        if is_address and group not in groups and len(groups) >= MOST_OBJECTS:
            return Term(UNKNOWN)
        others = groups.setdefault(group, set())
        if result not in others and len(others) >= MOST_RESULTS:
            first = min(others, key=lambda one: (abs(one.offset), one))
            steps = (
                step
                for one in (*others, result)
                for step in (one.stride, one.offset - first.offset)
            )
            return self.stepping(groups, first, steps)
        others.add(result)
        return result

    @cython.cfunc
    def group(self, term: Term) -> Hashable:
        if term.source == CONSTANT and term.role == "pointer":
            return self.regions.at(term.offset), term.first and self.regions.at(term.first)
        return term.source, term.role

    @cython.cfunc
    def descending(self, groups: dict[Hashable, set[Term]], first: Term, step: int) -> Term:
        seen = first.first or (first.offset if first.source == CONSTANT else 0)
        stride = gcd(first.stride, step)
        term = Term(first.source, first.offset, stride, first.role, BACKWARDS, first.bias, seen)
        groups.setdefault(self.group(term), set()).add(term)
        return term

    @cython.cfunc
    def stepping(
        self, groups: dict[Hashable, set[Term]], first: Term, steps: Iterable[int], forward: int = 0
    ) -> Term:
        """A loop that goes `forward` by so much indexes from where it was a turn before."""
        is_address = first.source == CONSTANT and first.role == "pointer"
        seen = first.first or (first.offset if is_address and not first.stride else 0)
        origin = first.offset if first.span == UNLIMITED else first.offset - forward
        stride, span = gcd(first.stride, *steps), UNLIMITED if forward else 0
        term = Term(first.source, origin, stride, first.role, span, first.bias, seen)
        groups.setdefault(self.group(term), set()).add(term)
        return term
