"""What each instruction does to the ranges of values, and what it shows about addresses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import UNKNOWN_DEPTH, Key
from fitlink.stack.frames.values import fold
from fitlink.stack.indexes.state import (
    FIRST_ARGUMENT,
    FRAME,
    Cell,
    Interval,
    State,
    Sum,
    alone,
    hull,
    of_width,
)
from fitlink.stack.machines.index_forms import INDEX_FORMS, Division, Test
from fitlink.stack.machines.zero_tests import ZERO_TESTS

# No register has these names. They hold the operands of the last comparison.
LEFT, RIGHT = "left operand", "right operand"
# Arm's run-time ABI returns the remainder in the second register. Each says if it has a sign.
DIVIDERS = {"__aeabi_uidivmod": False, "__aeabi_idivmod": True}
LONGEST_SPAN = 1 << 19  # It is less than a loop's range is widened by.


class Span(NamedTuple):
    """Every `stride` bytes from `low` to `high`: beyond an unknown, or with none, in memory."""

    origin: int | None
    low: int
    high: int
    stride: int


class Findings:
    """A value that is None may be anything."""

    def __init__(self) -> None:
        # By instruction, and by whether they are stored to.
        self.addresses: dict[tuple[int, bool], list[Span | None]] = {}
        self.stored: dict[int, list[Span | None]] = {}
        self.arguments: dict[tuple[int, int], list[Span | None]] = {}  # By site and position.
        self.results: dict[int, list[Span | None]] = {}  # By position.
        self.called: dict[int, list[Span | None]] = {}  # Where each call's pointer was read.
        self.assigned: dict[Cell, list[Interval]] = {}  # What is stored at each fixed address.
        # The addresses that are kept where they are not followed, and those stored to by an index.
        self.lost: set[int] = set()
        self.indexed: set[Interval] = set()
        # What is added to an unknown, which may be a lost address, before it is used or lost.
        self.offsets = {0}
        self.flags: set[int] = set()  # The constants that are combined by `|`, and so are no bases.


class Steps:
    def __init__(
        self,
        functions: Functions,
        start: int,
        arguments: Sequence[Interval | None],
        counter: Callable[[Cell], Interval | None],
    ) -> None:
        self.functions, self.listing, self.summary = functions, functions.listing, functions[start]
        self.program, self.machine = self.listing.program, self.listing.machine
        self.arguments, self.counter, self.bits = arguments, counter, 8 * self.program.word
        self.forms = INDEX_FORMS[self.program.cpu.decoder]
        self.callees: dict[int, set[int | None]] = {}
        for site in self.summary.sites:
            callee = site.target if isinstance(site.target, int) else None
            self.callees.setdefault(site.address, set()).add(callee)
        self.names: dict[Hashable, int] = {op.SP: FRAME}
        is_unknown = any(depth == UNKNOWN_DEPTH for _, depth, _ in self.summary.blocks)
        self.frame_varies = is_unknown or bool(self.summary.arrays or self.summary.problems)
        self.frame_escapes, self.has_lost_its_way = self.frame_varies, False
        self.sources: dict[Sum, Span | None] = {}  # Where each word was read.
        # The tests for inequality that may end a loop, each with its turns and the last of them.
        self.ends: dict[Hashable, tuple[int, Sum]] = {}
        self.distrusted: set[Hashable] = set()
        # The unknowns that are `value * multiplier >> shift`, and those that are quotients.
        self.products: dict[int, tuple[Sum, int, int]] = {}
        self.quotients: dict[int, tuple[Sum, int, bool]] = {}
        self.findings, self.point = Findings(), (start, 0, 0, 0, 0, 0)

    def unknown(self, name: Hashable) -> int:
        return self.names.setdefault(name, len(self.names))

    def begin(self) -> State:
        self.findings, self.ends, self.sources = Findings(), {}, {}
        self.products, self.quotients = {}, {}
        state = State(self.program.word)
        for name, interval in zip(self.machine.arguments, self.arguments, strict=True):
            state.values[name] = state.set_range(self.unknown(name), interval or state.anything)
        for name, address in self.program.fixed_registers.items():
            state.values[name] = self.value(state, address)
        return state

    def fresh(self, state: State, interval: Interval | None = None, name: str = "") -> Sum:
        if interval and interval[0] == interval[1]:
            return self.value(state, interval[0])
        return state.set_range(self.unknown((self.point, name)), interval or state.anything)

    def value(self, state: State, operand: op.Operand) -> Sum:
        if isinstance(operand, int):
            return state.add(Sum(0), Sum(operand))
        if operand not in state.values:
            state.values[operand] = self.fresh(state, name=operand)
        return state.values[operand]

    def lose(self, state: State, values: Iterable[Sum]) -> None:
        for value in values:
            self.frame_escapes |= value.factor(FRAME) != 0
            self.findings.lost.add(self.base_of(state, value))

    def base_of(self, state: State, value: Sum) -> int:
        """The least address that a value may be. With no limit, the one that it counts from."""
        span = self.span(state, value)
        if span and span.origin is None:
            return span.low
        self.findings.offsets.add(value.constant)
        return value.constant % state.modulus

    def span(self, state: State, value: Sum) -> Span | None:
        origin = None
        for unknown, factor in value.terms:
            is_given = unknown < FIRST_ARGUMENT + len(self.arguments)
            if is_given and factor == 1 and unknown not in state.ranges:
                origin, value = unknown, value.without(unknown)
                break
        low, high = state.interval(value)
        if high - low > LONGEST_SPAN:
            return None
        if origin is None:
            low, high = low % state.modulus, low % state.modulus + high - low
        return Span(origin, low, high, value.stride())

    # Control

    def read_block(self, key: Key, state: State) -> Iterator[tuple[Key, State]]:
        block, address = self.summary.blocks[key], key[0]
        state.values[op.SP] = Sum(-key[1], ((FRAME, 1),))
        if self.frame_varies:
            del state.values[op.SP]
        while address <= block.last:
            instruction = self.listing.at(address)
            exits = [following for at, following in block.exits if at == address]
            untaken = set(exits)
            for number, path in enumerate(instruction.paths):
                after = state.copy() if len(instruction.paths) > 1 else state
                self.point = (*key, address, number, -1)
                if test := self.test_of_block(instruction):
                    self.assume(after, test.opposite() if number else test, (LEFT, RIGHT))
                for following, left in self.read_path(instruction, path, after, exits):
                    untaken.discard(following)
                    left.values.pop(op.ADDRESS, None)
                    yield following, left
            is_split = len(instruction.paths) > 1 and address < block.last
            self.has_lost_its_way |= is_split or bool(untaken)
            address = instruction.end

    def encoding(self, instruction: op.Instruction) -> tuple[int, int]:
        """Nothing is read from code in Arm state."""
        size = instruction.end - instruction.address
        is_read = self.program.mode_at(instruction.address) != b"a"
        data = self.program.bytes_at(instruction.address, size * is_read)
        return int.from_bytes(data, "little"), size

    def test_of_block(self, instruction: op.Instruction) -> Test | None:
        """The condition of the first of an `it` block's two paths."""
        operations = (one for path in instruction.paths for one in path)
        if len(instruction.paths) != 2 or op.Compare in map(type, operations):
            return None
        return self.forms.test(*self.encoding(instruction))

    def read_path(
        self, instruction: op.Instruction, path: op.Path, state: State, exits: list[Key]
    ) -> Iterator[tuple[Key, State]]:
        address, end = instruction.address, instruction.end
        for index, operation in enumerate(path):
            self.point = (*self.point[:5], index)
            if not isinstance(operation, op.Branch | op.Jump):
                self.carry_out(instruction, operation, state)
                continue
            taken = state.copy()
            if isinstance(operation, op.Branch):
                self.branch(instruction, taken, state)
            if address in self.callees:
                self.call(address, operation.target, taken)
            elif isinstance(operation.target, str):
                self.give_results(taken)
            may_go_on = operation.target == end or (
                isinstance(operation.target, str) and len(instruction.paths) == 1
            )
            yield from ((key, taken.copy()) for key in exits if key[0] != end or may_go_on)
            if isinstance(operation, op.Jump):
                return
            exits = [key for key in exits if key[0] == end]
        if len(instruction.paths) > 1 and not any(isinstance(one, op.Call) for one in path):
            exits = [key for key in exits if key[0] == end]
        yield from ((key, state.copy()) for key in exits)

    def branch(self, instruction: op.Instruction, taken: State, onward: State) -> None:
        encoding = self.encoding(instruction)
        operands: tuple[op.Operand, op.Operand] = LEFT, RIGHT
        test = self.forms.test(*encoding) if len(instruction.paths) == 1 else None
        if zero := ZERO_TESTS[self.program.cpu.decoder](*encoding):
            operands, test = (self.machine.numbered[zero[0]], 0), Test("==" if zero[1] else "!=")
        if test:
            self.assume(taken, test, operands)
            self.assume(onward, test.opposite(), operands)

    def assume(self, state: State, test: Test, operands: tuple[op.Operand, op.Operand]) -> None:
        left, right = (self.value(state, one) for one in operands)
        if test.relation == "!=" and self.point not in self.distrusted:
            self.limit_turns(state, state.add(left, right, -1))
        state.assume(left, test, right)

    def limit_turns(self, state: State, difference: Sum) -> None:
        """A difference that moves towards zero in steps, and was zero in no turn, has yet to get
        there. The end of the round checks that each turn makes this test."""
        turns = next((one for one in reversed(state.loops) if difference.factor(one)), None)
        if turns is None:
            return
        step, (constant, terms) = -difference.factor(turns), difference.without(turns)
        if constant % step or any(factor % step for _, factor in terms):
            return
        end = Sum(constant // step, tuple((one, factor // step) for one, factor in terms))
        least, most = state.interval(end)
        if least >= 0 and 0 < most < LONGEST_SPAN:
            self.ends[self.point] = turns, end
            state.passed |= {self.point}
            state.limit(alone(turns), 0, most - 1)

    def give_results(self, state: State) -> None:
        for position, name in enumerate(self.machine.arguments[:4]):
            value = self.value(state, name)
            self.findings.results.setdefault(position, []).append(self.span(state, value))
            self.lose(state, [value] if position < 2 else [])

    def call(self, site: int, target: op.Operand, state: State) -> None:
        self.findings.called.setdefault(site, []).append(
            self.sources.get(self.value(state, target))
        )
        values = [self.value(state, name) for name in self.machine.arguments]
        for position, value in enumerate(values):
            self.findings.arguments.setdefault((site, position), []).append(self.span(state, value))
        callees = self.callees[site]
        summaries = [
            self.functions.conventional if one is None else self.functions[one] for one in callees
        ]
        kept = frozenset.intersection(*(one.preserved for one in summaries))
        kept |= {op.SP, *self.program.fixed_registers}
        for name in [one for one in state.values if isinstance(one, str) and one not in kept]:
            is_lent = name in (*self.machine.arguments, *self.machine.temporaries)
            self.frame_escapes |= state.values.pop(name).factor(FRAME) != 0 and is_lent
        self.frame_escapes |= any(value.factor(FRAME) for value in values)
        self.forget(state, frame=any(one.returns_twice for one in summaries))
        [name, *others] = [self.program.name_at(one) if one else "" for one in callees]
        if name in DIVIDERS and not others:
            remainder = self.remainder(state, *values[:2], is_signed=DIVIDERS[name])
            state.values[self.machine.arguments[1]] = remainder

    def forget(self, state: State, *, frame: bool, counters: bool = True) -> None:
        for cell in [one for one in state.values if isinstance(one, Cell)]:
            if frame if cell.is_in_frame else counters:
                del state.values[cell]

    # Data

    def carry_out(self, instruction: op.Instruction, operation: op.Operation, state: State) -> None:
        match operation:
            case op.Copy(target, source):
                state.values[target] = self.value(state, source)
            case op.Compute(target, left, operator, right):
                operands = self.value(state, left), self.value(state, right)
                state.values[target] = self.compute(state, operator, *operands)
            case op.Load(target):
                state.values[target] = self.load(state, instruction.address, operation)
            case op.Store():
                self.store(state, instruction.address, operation)
            case op.Compare(None) | op.Compare(_, None):
                state.values.pop(LEFT, None)
                state.values.pop(RIGHT, None)
            case op.Compare(left, right):
                assert left is not None and right is not None
                state.values |= {LEFT: self.value(state, left), RIGHT: self.value(state, right)}
            case op.Clobber(targets, sources):
                values = [self.value(state, name) for name in sources]
                self.lose(state, values)
                for name in targets:
                    state.values.pop(name, None)
                if division := self.forms.division(self.encoding(instruction)[0]):
                    state.values[targets[-1]] = self.divide(state, division, values)
            case op.Call(callee, link):
                if instruction.address in self.callees:
                    self.call(instruction.address, callee, state)
                state.values.pop(link, None)
            case op.Trap(results):
                self.lose(state, [self.value(state, name) for name in self.machine.arguments])
                self.forget(state, frame=True)
                for name in (*results, LEFT, RIGHT):
                    state.values.pop(name, None)
            case op.Signal("process-stack" | "status", register):
                state.values.pop(register, None)
            case op.Signal("trap-return"):
                self.has_lost_its_way = True

    def compute(self, state: State, operator: op.Operator, left: Sum, right: Sum) -> Sum:
        if operator in ("+", "-"):
            return self.without_quotient(
                state, state.add(left, right, -1 if operator == "-" else 1)
            )
        if operator in ("*", "&") and not left.terms:
            left, right = right, left
        if operator != "either" and not right.terms:
            number = right.constant % state.modulus
            if not left.terms:
                return self.value(state, fold(left.constant, operator, number, self.bits))
            if operator == "*" or (operator == "<<" and number < self.bits):
                return state.add(Sum(0), left, number if operator == "*" else 1 << number)
        self.lose(state, [left, right])
        if operator == "either":
            return self.fresh(state, hull(map(state.interval, (left, right))))
        (_, high), (count, mask) = (state.read_as(one, is_signed=False) for one in (left, right))
        if operator == "&" and count == mask and (zeros := state.modulus - mask).bit_count() == 1:
            shifted = self.shifted(state, left, zeros.bit_length() - 1)
            return state.add(Sum(0), shifted, zeros)
        if operator == "&":
            is_kept = count == mask >= high and not mask & mask + 1
            return left if is_kept else self.fresh(state, (0, min(high, mask)))
        if operator == "|":
            self.findings.flags.update(
                one.constant % state.modulus for one in (left, right) if not one.terms
            )
            return self.fresh(state, (0, (1 << max(high, mask).bit_length()) - 1))
        if operator in ("extend", "truncate") and count == mask and not count % 8:
            return self.narrowed(state, left, count // 8, is_signed=operator == "extend")
        if operator == ">>" and count == mask < self.bits:
            return self.shifted(state, left, count)
        return self.fresh(state)

    def narrowed(self, state: State, value: Sum, size: int, *, is_signed: bool) -> Sum:
        least, most = whole = of_width(size, is_signed=is_signed)
        low, high = state.read_as(value, is_signed=is_signed)
        return value if least <= low and high <= most else self.fresh(state, whole)

    # Division

    def divide(self, state: State, division: Division, values: list[Sum]) -> Sum:
        if len(values) < 2:  # An operand is RISC-V's register of zero.
            return self.fresh(state)
        left, right = values[:2]
        if division in ("remainder", "signed remainder"):
            return self.remainder(state, left, right, is_signed=division != "remainder")
        if division in ("high", "less") and not left.terms:
            left, right = right, left
        result, number = self.fresh(state), right.constant % state.modulus
        if right.terms:
            return result
        if division == "less":
            return self.without_quotient(state, state.add(values[2], left, -number))
        if division == "high":
            self.products[result.terms[0][0]] = left, number, self.bits
        else:
            self.quotients[result.terms[0][0]] = left, number, division != "quotient"
        return result

    def shifted(self, state: State, value: Sum, count: int) -> Sum:
        """A compiler divides by multiplying by a reciprocal that was rounded up, and shifting."""
        low, high = state.read_as(value, is_signed=False)
        result = state.set_range(self.unknown((value, ">>", count)), (low >> count, high >> count))
        unknown = value.terms[0][0]
        if value == alone(unknown) and unknown in self.products:
            dividend, multiplier, shift = self.products[unknown]
            divisor = -(-(1 << shift + count) // max(multiplier, 1))
            if 0 <= multiplier * divisor - (1 << shift + count) <= 1 << count:
                self.quotients[result.terms[0][0]] = dividend, divisor, False
        return result

    def without_quotient(self, state: State, value: Sum) -> Sum:
        for unknown, factor in value.terms:
            dividend, divisor, is_signed = self.quotients.get(unknown, (value, 0, False))
            if factor == -divisor and value.without(unknown) == dividend:
                return self.remainder(state, dividend, Sum(divisor), is_signed=is_signed)
        return value

    def remainder(self, state: State, value: Sum, divisor: Sum, *, is_signed: bool) -> Sum:
        least, most = state.read_as(divisor, is_signed=is_signed)
        is_negative = state.read_as(value, is_signed=is_signed)[0] < 0
        return self.fresh(state, (is_negative * (1 - most), most - 1) if least > 0 else None, "%")

    # Memory

    def locate(
        self, state: State, site: int, access: op.Load | op.Store
    ) -> tuple[Sum, Span | None]:
        address = state.add(self.value(state, access.base), self.value(state, access.offset))
        span = self.span(state, address)
        self.findings.addresses.setdefault((site, isinstance(access, op.Store)), []).append(span)
        return address, span

    def load(self, state: State, site: int, load: op.Load) -> Sum:
        address, span = self.locate(state, site, load)
        whole = of_width(load.size, is_signed=load.signed)
        if span is None or address.without(FRAME).terms:
            self.sources[loaded := self.fresh(state, whole)] = span
            return loaded
        cell = Cell(span.low, load.size, span.origin == FRAME)
        if not cell.is_in_frame and (load.literal or self.program.is_constant(span.low)):
            value = self.program.read(span.low, load.size, load.signed)
            return self.value(state, value) if isinstance(value, int) else self.fresh(state)
        if cell not in state.values:
            counted = whole if cell.is_in_frame else self.counter(cell)
            if counted is None or (cell.is_in_frame and self.frame_escapes):
                return self.fresh(state, whole)
            state.values[cell] = self.fresh(state, counted, "cell")
        return self.narrowed(state, state.values[cell], load.size, is_signed=load.signed)

    def store(self, state: State, site: int, store: op.Store) -> None:
        value = self.fresh(state) if store.source is None else self.value(state, store.source)
        address, span = self.locate(state, site, store)
        self.findings.stored.setdefault(site, []).append(self.span(state, value))
        self.lose(state, [value])
        if span is None or span.origin not in (None, FRAME):
            is_in_frame = address.factor(FRAME) != 0
            self.findings.indexed.add((self.base_of(state, address),) * 2)
            self.forget(state, frame=is_in_frame, counters=not is_in_frame)
            return
        cell = Cell(span.low, store.size, span.origin == FRAME)
        for other in [one for one in state.values if isinstance(one, Cell)]:
            may_overlap = span.low - other.size < other.offset < span.high + store.size
            if may_overlap and other.is_in_frame == cell.is_in_frame:
                del state.values[other]
        if address.without(FRAME).terms:
            if not cell.is_in_frame:
                self.findings.indexed.add((span.low, span.low + store.size - 1))
            return
        if not cell.is_in_frame:
            stored = state.read_as(value, is_signed=True)
            self.findings.assigned.setdefault(cell, []).append(stored)
        if not self.frame_escapes if cell.is_in_frame else self.counter(cell):
            state.values[cell] = value
