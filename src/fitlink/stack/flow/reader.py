"""Following the values of one function, along the blocks that the walk of its frame found.

Registers are followed from instruction to instruction. A slot of the frame holds whatever the
function ever stores there, which is also right after `longjmp`, unless it is given `lifetimes`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeAlias

import cython
from cython.cimports.fitlink.stack.flow.terms import Term, is_exact, is_number
from cython.cimports.fitlink.stack.frames.operations import Compute, Copy, Load, Store

from fitlink.stack.dataflow.global_registers import shared_registers
from fitlink.stack.dataflow.lifetimes import Lifetimes, Point
from fitlink.stack.dataflow.liveness import result_registers, wanted_registers
from fitlink.stack.flow.bases import Bases
from fitlink.stack.flow.comparisons import Comparisons
from fitlink.stack.flow.constraints import (
    FIRST_FREE,
    HANDED,
    RESULTS,
    THREAD,
)
from fitlink.stack.flow.origins import A_NUMBER, Sums, origins_in
from fitlink.stack.flow.overlap import UNLIMITED
from fitlink.stack.flow.regions import SAVED_REGISTERS
from fitlink.stack.flow.terms import (
    ANY_NUMBER,
    ANYTHING,
    CONSTANT,
    FRAME,
    LINEAR,
    MOST_TERMS,
    SAVED,
    TEMPORARY,
    UNKNOWN,
    Arithmetic,
    Terms,
    uncarried,
)
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.operations import SCRATCH, SP
from fitlink.stack.frames.summary import UNKNOWN_DEPTH, Key, Summary

Registers: TypeAlias = dict[str, Terms]
# A register holds a multiple of what was read at one point: that point, the value and the factor.
Multiple: TypeAlias = tuple[Hashable, Terms, int]

LARGEST_FACTOR = 1 << 12
VECTOR = "vector"  # Stands for all the vector registers, which are not followed.
NOTHING: Terms = frozenset()


@cython.cfunc
def only(source: int, offset: int = 0, stride: int = 0) -> Terms:
    return frozenset([Term(source, offset, stride)])


def is_variable(term: Term) -> bool:
    return term.role == "pointer" and term.source != CONSTANT


class FunctionReader:
    """In a function that `is_text`, bytes and what moves by bytes are characters and numbers, and
    so is all in its frame that it lends to others. `adjustments` gives the additions of zero to
    `this`, each with the operand that `this` is."""

    def __init__(
        self,
        functions: Functions,
        bases: Bases,
        summary: Summary,
        *,
        is_text: bool = False,
        adjustments: Mapping[Hashable, int] | None = None,
        lifetimes: Lifetimes | None = None,
    ) -> None:
        self.is_text, self.bases, regions = is_text, bases, bases.regions
        self.functions, self.listing = functions, functions.listing
        self.adjustments = adjustments or {}
        self.regions, self.program, self.machine = regions, regions.program, self.listing.machine
        self.summary, self.lifetimes = summary, lifetimes
        self.arithmetic = Arithmetic(regions, summary.constants, FIRST_FREE)
        self.variable = self.arithmetic.variable
        self.join, self.give = self.arithmetic.join, self.arithmetic.give
        self.results = result_registers(self.machine)
        self.shared = dict.fromkeys(shared_registers(functions), only(THREAD))
        self.callees: dict[int, set[int | None]] = {}
        for site in summary.sites:
            callee = site.target if isinstance(site.target, int) else None
            self.callees.setdefault(site.address, set()).add(callee)
        self.hidden = [key for key, block in summary.blocks.items() if block.is_hidden]
        self.wanted = wanted_registers(functions, summary, self.callees)
        self.states: dict[Key, Registers] = {}
        self.pending: set[Key] = set()
        self.slots: dict[Hashable, Terms] = {}
        self.overwrites: dict[Point, tuple[int, Terms]] = {}
        self.readers: dict[int, set[Key]] = {}
        self.frame_escapes = False
        self.multiples: dict[str, Multiple] = {}  # Within the block that is being read.
        self.comparisons = Comparisons(self.program, self.arithmetic)
        self.origins = Sums(self.program, self.arithmetic)
        self.pieces: dict[tuple[Point, bool], tuple[Terms, int]] = {}
        self.compared: dict[str, Multiple] = {}  # The two registers that the flags come from.
        # What the latest reading of each operation found, which covers the earlier ones.
        self.accesses: dict[tuple[Point, bool], tuple[Terms, Terms, int, bool, bool]] = {}
        self.calls: dict[Point, tuple[Terms, list[Terms], Terms, tuple[int, ...]]] = {}
        self.uses_process_stack = False
        self.differences: dict[int, tuple[Terms, Terms]] = {}
        self.sums: dict[Hashable, tuple[Terms, Terms]] = {}
        self.numbers: dict[int, Terms] = {}

    def walk(self) -> FunctionReader:
        machine = self.machine
        entry = dict.fromkeys((*machine.preserved, machine.link), only(SAVED))
        entry |= dict.fromkeys(machine.temporaries, only(TEMPORARY))
        entry |= {name: only(number) for number, name in enumerate(machine.arguments)}
        entry |= {name: only(CONSTANT, at) for name, at in self.program.fixed_registers.items()}
        entry |= {**self.shared, SP: only(FRAME)}
        self.flow(next(iter(self.summary.blocks)), entry)
        self.drain()
        if not self.is_text and self.shows_frame():
            self.frame_escapes = True
            self.pending = {key for keys in self.readers.values() for key in keys}
            self.drain()
        return self

    # Control

    def flow(self, key: Key, registers: Registers) -> None:
        state = self.states.get(key)
        changed = state is None
        if state is None:
            state = self.states[key] = {}
        for name in self.wanted[key]:
            old, new = state.get(name, NOTHING), registers.get(name, ANY_NUMBER)
            if new is not old and not new <= old:
                state[name] = self.join((key, name), old, new) if old else new
                changed |= state[name] != old
        state[SP] = only(FRAME, 0, 1) if key[1] == UNKNOWN_DEPTH else only(FRAME, -key[1])
        if changed:
            self.pending.add(key)

    def sweeps(self) -> Iterator[Key]:
        """Going through the whole function each time lets many changes travel together."""
        order = sorted(self.summary.blocks)
        while self.pending:
            for key in order:
                if key in self.pending:
                    self.pending.remove(key)
                    yield key

    def drain(self) -> None:
        for key in self.sweeps():
            block, registers, address = self.summary.blocks[key], self.states[key].copy(), key[0]
            exits: dict[int, list[Key]] = {}
            for at, following in block.exits:
                exits.setdefault(at, []).append(following)
            self.multiples, self.compared = {}, {}
            while address <= block.last:
                instruction = self.listing.at(address)
                for number, path in enumerate(instruction.paths):
                    state = registers.copy() if len(instruction.paths) > 1 else registers
                    for index, operation in enumerate(path):
                        point = (key, address, number, index)
                        self.carry_out(point, operation, path, state, exits.get(address, []))
                    for name in self.shared:
                        if name in state:
                            self.give(THREAD, state[name])
                    if len(instruction.paths) > 1:
                        self.multiples, self.compared = {}, {}
                    for following in exits.get(address, ()):
                        self.flow(following, self.on_edge(instruction, following[0], state))
                address = instruction.end
                registers = self.on_edge(instruction, address, registers)

    def on_edge(self, instruction: op.Instruction, to: int, state: Registers) -> Registers:
        names = list(self.compared)
        return self.comparisons.on_edge(instruction, to, names, state) if names else state

    def carry_out(
        self,
        point: Point,
        operation: op.Operation,
        path: op.Path,
        state: Registers,
        exits: list[Key],
    ) -> None:
        if isinstance(operation, Copy):
            self.copy(point, operation, state)
        elif isinstance(operation, Compute):
            self.calculate(point, operation, state)
        elif isinstance(operation, Load):
            state[operation.target] = self.load(point, operation, state)
            self.multiples.pop(operation.target, None)
        elif isinstance(operation, Store):
            self.store(point, operation, state)
        elif isinstance(operation, op.Compare):
            names = (one for one in (operation.left, operation.right) if isinstance(one, str))
            self.compared = {name: self.multiple(point, state, name) for name in names}
            values = (value for _, value, _ in self.compared.values())
            self.origins.compare(values, is_with_zero=0 in (operation.left, operation.right))
        else:
            is_kept = isinstance(operation, op.Branch) and point[1] not in self.callees
            kept = self.compared.items() if is_kept else ()
            self.compared = {name: one for name, one in kept if self.multiples.get(name) is one}
            self.multiples.clear()
            self.carry_out_other(point, operation, path, state, exits)

    def carry_out_other(
        self,
        point: Point,
        operation: op.Operation,
        path: op.Path,
        state: Registers,
        exits: list[Key],
    ) -> None:
        match operation:
            case op.Clobber():
                self.clobber(point, operation, path, state)
            case op.Trap(results):
                self.hand_over(state)
                state |= dict.fromkeys(results, only(HANDED))
            case op.Signal("process-stack", register):
                self.uses_process_stack = True
                state[register] = only(self.variable(SAVED_REGISTERS))
            case op.Signal("trap-return", register):
                self.hand_over(state)
                for name in self.machine.arguments:  # They may be loaded between here and `mret`.
                    state[name] = self.value(state, name) | only(HANDED)
                self.leave(point, op.Jump(register), state, exits)
            case op.Stop() | op.Signal("exception-return") if not self.program.vectors:
                self.hand_over(state)
            case op.Call(target) if point[1] in self.callees:
                self.call(point, target, state)
            case op.Jump() | op.Branch():
                self.leave(point, operation, state, exits)

    def multiple(self, point: Point, state: Registers, name: str) -> Multiple:
        if name not in self.multiples:
            self.multiples[name] = (point, name), self.value(state, name), 1
        return self.multiples[name]

    def copy(self, point: Point, copy: Copy, state: Registers) -> None:
        if isinstance(copy.source, str):
            self.multiples[copy.target] = self.multiple(point, state, copy.source)
        else:
            self.multiples.pop(copy.target, None)
        state[copy.target] = self.value(state, copy.source, copy.may_be_address)

    def calculate(self, point: Point, compute: Compute, state: Registers) -> None:
        """Compilers index records of 12 bytes with `(i * 2 + i) * 4`, which has a stride of 12."""
        left, operator, right, multiple = compute.left, compute.operator, compute.right, None
        first, second = self.value(state, left), self.value(state, right)
        if isinstance(left, str) and operator == "<<" and isinstance(right, int) and 0 <= right < 8:
            origin, value, factor = self.multiple(point, state, left)
            multiple = origin, value, factor << right
        elif isinstance(left, str) and operator in ("+", "-") and isinstance(right, str):
            origin, value, factor = self.multiple(point, state, left)
            other, _, more = self.multiple(point, state, right)
            factor += more if operator == "+" else -more
            if origin == other and 1 < factor < LARGEST_FACTOR:
                multiple = origin, value, factor
                first, operator, second = value, "*", self.value(state, factor)
        state[compute.target] = self.compute_and_carry(point, first, operator, second)
        self.multiples.pop(compute.target, None)
        if multiple:
            self.multiples[compute.target] = multiple

    def leave(
        self, point: Point, jump: op.Jump | op.Branch, state: Registers, exits: list[Key]
    ) -> None:
        is_computed = isinstance(jump.target, str)
        if is_computed:
            self.enter_hidden(state)
        if point[1] in self.callees:
            self.give_results(state)
            state = state.copy()
            self.call(point, jump.target, state)
            self.give_results(state)
            if point[0][2]:  # A helper's tail call comes back to the helper's caller.
                for following in exits:
                    self.flow(following, state)
        elif is_computed:
            self.give_results(state)
            if self.summary.resumes or self.summary.switches_stack():
                self.hand_over(state)

    def give_results(self, state: Registers) -> None:
        for variable, name in zip(RESULTS, self.results, strict=False):
            self.give(variable, self.value(state, name))

    def hand_over(self, state: Registers) -> None:
        for name in self.machine.arguments:
            self.give(HANDED, self.value(state, name))

    def enter_hidden(self, state: Registers) -> None:
        if self.hidden:
            handed = {name: self.value(state, name) | only(HANDED) for name in self.results[:2]}
            for key in self.hidden:
                self.flow(key, state | handed)

    def call(self, point: Point, target: op.Operand, state: Registers) -> None:
        arguments = [self.value(state, name) for name in self.machine.arguments]
        results = tuple(self.variable((point, name)) for name in self.results)
        self.calls[point] = (self.value(state, target), arguments, state[SP], results)
        preserved = [
            self.machine.preserved if callee is None else self.functions[callee].preserved
            for callee in self.callees[point[1]]
        ]
        returned = {name: only(one) for name, one in zip(self.results, results, strict=True)}
        for name in {*state, *returned} - {SP} - frozenset.intersection(*preserved):
            state[name] = returned.get(name, ANY_NUMBER)
        state |= self.shared
        self.enter_hidden(state)

    # Data

    def value(self, state: Registers, operand: op.Operand, may_be_address: bool = False) -> Terms:
        if isinstance(operand, str):
            return state.get(operand, ANY_NUMBER)
        if may_be_address or abs(operand) >= 1 << 12:
            return frozenset([self.arithmetic.constant(operand, may_be_address)])
        if operand not in self.numbers:
            self.numbers[operand] = frozenset([Term(CONSTANT, operand, 0, "index")])
        return self.numbers[operand]

    def compute_and_carry(
        self,
        point: Hashable,
        left: Terms,
        operator: op.Operator,
        right: Terms,
        is_field: bool = False,
    ) -> Terms:
        result = self.compute(point, uncarried(left), operator, uncarried(right))
        if self.is_text:
            return result
        if is_field or point in self.adjustments:
            origin = origins_in(left if is_field else (left, right)[self.adjustments[point]])
        else:
            origin = self.origins.origin(point, left, operator, right, result)
        return result | origin | self.arithmetic.carried(left, operator, right, result)

    def compute(self, point: Hashable, left: Terms, operator: op.Operator, right: Terms) -> Terms:
        if self.is_text:
            return self.arithmetic.compute_in_text(point, left, operator, right)
        if operator == "+" and not any(is_exact(one) and is_number(one) for one in right):
            self.sums[point] = left, right
        if point in self.adjustments:
            return (left, right)[self.adjustments[point]]
        if (
            operator == "-"
            and all(is_variable(one) for one in right)
            and any(is_variable(one) for one in left)
        ):
            variable = self.variable((point, "difference"))
            self.differences[variable] = left, right
            return only(variable)
        if (
            operator not in LINEAR
            and not any(is_exact(one) for one in left)
            and not any(is_exact(one) for one in right)
        ):
            return self.mix(point, left | right)
        result = self.arithmetic.compute(point, left, operator, right)
        return (
            result if len(result) <= MOST_TERMS else self.join((point, operator), NOTHING, result)
        )

    def mix(self, point: Hashable, terms: Terms) -> Terms:
        if self.is_text or all(is_number(one) for one in terms):
            return ANY_NUMBER
        variable = self.variable((point, "mix"))
        self.give(variable, self.arithmetic.mix(terms))
        return frozenset([Term(variable, 0, 1, "mixed", UNLIMITED)])

    def clobber(self, point: Point, clobber: op.Clobber, path: op.Path, state: Registers) -> None:
        inputs = NOTHING.union(*(self.value(state, name) for name in clobber.sources))
        self.origins.examined |= inputs
        # What comes from memory atomically, from a coprocessor or from no register is not seen.
        is_opaque = any(isinstance(one, Store | op.Signal) for one in path)
        # The other registers of a Cortex-M's core hold only masks and flags.
        is_opaque |= not inputs and not self.program.vectors
        for target in clobber.targets:
            is_unknown = is_opaque and not (inputs and target in (SCRATCH, op.ADDRESS))
            state[target] = self.mix(point, inputs) | (ANYTHING if is_unknown else NOTHING)
            if inputs and not self.is_text:
                state[target] |= origins_in(inputs) if target in (SCRATCH, op.ADDRESS) else A_NUMBER

    def address(self, point: Point, access: Load | Store, state: Registers) -> Terms:
        terms, offset = self.value(state, access.base), self.value(state, access.offset)
        if access.offset:
            is_field = isinstance(access.offset, int)
            terms = self.compute_and_carry((point, "address"), terms, "+", offset, is_field)
        constant = self.arithmetic.constant
        return frozenset(constant(one.offset, True) if is_exact(one) else one for one in terms)

    def words(self, offset: int, size: int) -> range:
        return range(offset - offset % self.program.word, offset + size, self.program.word)

    def is_whole(self, offset: int, size: int) -> bool:
        return size == self.program.word and not offset % size

    def load(self, point: Point, load: Load, state: Registers) -> Terms:
        if self.is_text and load.size < self.program.word:
            return ANY_NUMBER
        result: set[Term] = set()
        elsewhere: set[Term] = set()
        slots: set[Term] = set()
        term: Term
        for term in self.address(point, load, state):
            if is_exact(term) and load.literal:
                value = self.program.read(term.offset, load.size, load.signed)
                result.add(
                    self.arithmetic.constant(value, True)
                    if isinstance(value, int)
                    else Term(UNKNOWN)
                )
            elif is_exact(term, FRAME) and term.offset < 0:
                slots.add(term)
                for word in self.words(term.offset, load.size):
                    self.readers.setdefault(word, set()).add(point[0])
                    is_whole = self.is_whole(term.offset, load.size)
                    for name in self.lifetimes.versions(point, word) if self.lifetimes else [word]:
                        held = self.slots.get(name, ANY_NUMBER if self.frame_escapes else NOTHING)
                        result |= held if is_whole else self.arithmetic.mix(held)
                if self.summary.switches_stack():
                    result |= ANYTHING
            else:
                elsewhere.add(term)
        for terms, is_direct in (
            (elsewhere, False),
            (slots if self.frame_escapes else set(), True),
        ):
            if terms:
                loaded = only(self.variable(point))
                self.accesses[point, is_direct] = (
                    frozenset(terms),
                    loaded,
                    load.size,
                    False,
                    is_direct,
                )
                result |= loaded
        found = frozenset(result) or ANY_NUMBER
        return found | A_NUMBER if load.size < self.program.word else found

    def store(self, point: Point, store: Store, state: Registers) -> None:
        if self.is_text and (store.size < self.program.word or store.source is None):
            return
        value = ANYTHING if store.source is None else self.value(state, store.source)
        places = ANYTHING if store.base == VECTOR else self.address(point, store, state)
        slots = frozenset(one for one in places if is_exact(one, FRAME) and one.offset < 0)
        for slot in slots:
            is_whole = self.is_whole(slot.offset, store.size)
            held = value if is_whole else self.arithmetic.mix(value) | A_NUMBER
            for word in self.words(slot.offset, store.size):
                for name in self.lifetimes.versions(point, word) if self.lifetimes else [word]:
                    old = self.slots.get(name, NOTHING)
                    if not held <= old and (new := self.join(name, old, held)) != old:
                        self.slots[name] = new
                        self.pending.update(self.readers.get(word, ()))
        # Whoever loads a saved register again gives it back to its owner, who knows its value.
        kept = (one for one in value if one.source not in (SAVED, TEMPORARY))
        value = frozenset(one for one in kept if not is_number(one))
        if is_piece := store.size < self.program.word:
            value -= origins_in(value)
        self.overwrites.pop(point, None)
        if len(places) == len(slots) == 1 and self.is_whole(min(slots).offset, store.size):
            self.overwrites[point] = min(slots).offset, value
        for terms, is_direct in ((places - slots, False), (slots, True)):
            if terms and is_piece:
                self.pieces[point, is_direct] = terms, store.size
            # A store of a number still shows that an array is written by an index.
            if terms and (value or (not is_direct and store.size == self.program.word)):
                self.accesses[point, is_direct] = (terms, value, store.size, True, is_direct)

    def shows_frame(self) -> bool:
        """Whether the frame may be reached in any way but by the function's own fixed offsets."""
        values: list[Iterable[Term]] = [*self.arithmetic.inputs.values()]
        for address, value, _, _, is_direct in self.accesses.values():
            values += [value] if is_direct else [value, address]
        values += (one for operands in self.differences.values() for one in operands)
        values += (one for _, arguments, _, _ in self.calls.values() for one in arguments)
        return any(term.source == FRAME for value in values for term in value)
