"""The blocks of a function that can run when some of its arguments are known numbers.

This is conditional constant propagation. One helper may do several jobs, and be told which by a
number: the manager of a `std::function` copies or destroys it, and a driver registers one callback
or another. Whatever is not known exactly is not known at all.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import cython
from cython.cimports.fitlink.stack.frames.operations import Compute, Copy, Load, Store

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.hidden import instructions_of
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import SP
from fitlink.stack.frames.summary import Block, Key, Summary
from fitlink.stack.frames.values import Frame, fold
from fitlink.stack.machines.zero_tests import ZERO_TESTS
from fitlink.stack.program import Executable

Numbers: TypeAlias = frozenset[tuple[str, int]]  # Registers, and what they hold.
# By a register's name, or by the offset and size of a slot in the frame.
Known: TypeAlias = dict[str | tuple[int, int], int | Frame]

# A state has this key while no address in the frame has been lost sight of. Only then can nothing
# else write to the frame, an interrupt included.
PRIVATE = "private frame"
RELATIONS: dict[op.Relation, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
LONGEST_SHIFT = 31  # Processors differ in what they make of a longer one.


class Feasible(NamedTuple):
    blocks: dict[Key, Block]
    arguments: dict[int, Numbers]  # Those of each call that can be made, by its address.


def has_plain_control(functions: Functions, start: int) -> bool:
    """Whether the blocks show each way into each instruction. They do not if a call returns twice,
    or if `__builtin_longjmp` or a nested function's `goto` may lead to a label."""
    summary, listing = functions[start], functions.listing
    program = listing.program
    function = program.functions.get(start)
    if function is None or summary.problems or summary.arrays:
        return False
    callees = summary.direct_callees()
    if any(one in program.outside or functions[one].returns_twice for one in callees):
        return False
    instructions = set(instructions_of(listing, function))
    labels = {one & ~program.thumb_bit for one in summary.constants} & instructions - {start}
    for (address, _, _), block in summary.blocks.items():
        instructions.difference_update(range(address, block.last + 1))
    return not instructions and not labels


def feasible_blocks(functions: Functions, start: int, arguments: Numbers) -> Feasible:
    """For a function that `has_plain_control`."""
    propagation: Propagation = Propagation(functions, functions[start])
    return propagation.run(arguments)


@cython.final
@cython.cclass
class Propagation:
    listing: Disassembly
    program: Executable
    machine: op.Decoder
    summary: Summary
    bits: op.Number
    calls: set[int]
    states: dict[Key, Known]
    pending: set[Key]
    found: Feasible
    compared: tuple[int, int] | None

    def __init__(self, functions: Functions, summary: Summary) -> None:
        self.listing, self.summary = functions.listing, summary
        self.program, self.machine = self.listing.program, self.listing.machine
        self.bits = 8 * self.program.word
        self.calls = {site.address for site in summary.sites}
        self.states, self.pending, self.found = {}, set(), Feasible({}, {})

    @cython.cfunc
    def run(self, arguments: Numbers) -> Feasible:
        blocks = self.summary.blocks
        self.flow(next(iter(blocks)), {PRIVATE: 1, **dict(arguments)})
        for key, block in blocks.items():
            if block.is_hidden:
                self.flow(key, {})
        while self.pending:
            self.pending.remove(key := min(self.pending))
            self.found.blocks[key] = self.walk(key, self.states[key].copy())
        reached = self.found.blocks
        return self.found._replace(blocks={key: reached[key] for key in blocks if key in reached})

    @cython.cfunc
    def flow(self, key: Key, state: Known) -> None:
        new = {**state, SP: Frame(-key[1])}
        old = self.states.get(key)
        if old is not None:
            differing = [name for name in {*old, *new} if old.get(name) != new.get(name)]
            for name in differing:
                self.lose(new, old.get(name))
                self.lose(new, new.pop(name, None))
        if new != old:
            self.states[key] = new
            self.pending.add(key)

    @cython.cfunc
    def lose(self, state: Known, value: int | Frame | None) -> None:
        if isinstance(value, Frame):
            self.publish(state)

    @cython.cfunc
    def publish(self, state: Known) -> None:
        if state.pop(PRIVATE, None):
            for slot in [name for name in state if isinstance(name, tuple)]:
                del state[slot]

    @cython.cfunc
    def walk(self, key: Key, state: Known) -> Block:
        """The part of a block that runs, and the exits that it may take."""
        block, address, taken = self.summary.blocks[key], key[0], []
        self.compared = None
        while address <= block.last:
            instruction = self.listing.at(address)
            exits = [following for at, following in block.exits if at == address]
            destination = None
            for path in instruction.paths:
                after = state.copy() if len(instruction.paths) > 1 else state
                for operation in path:
                    self.carry_out(instruction, operation, after)
                if len(instruction.paths) > 1:
                    self.compared = None
                elif exits and path and address not in self.calls:
                    destination = self.destination(instruction, path[-1], state)
                chosen = [following for following in exits if following[0] == destination]
                for following in chosen if chosen or destination == instruction.end else exits:
                    self.flow(following, after)
                    taken.append((address, following))
                if chosen:
                    return Block(address, taken, block.is_hidden)
            address = instruction.end
        return Block(block.last, list(dict.fromkeys(taken)), block.is_hidden)

    @cython.cfunc
    def destination(
        self, instruction: op.Instruction, operation: op.Operation, state: Known
    ) -> int | None:
        """Where an instruction goes, if that is known."""
        if isinstance(operation, op.Jump):
            target = self.value(state, operation.target)
            return target & ~self.program.thumb_bit if isinstance(target, int) else None
        if not isinstance(operation, op.Branch):
            return None
        if self.compared and operation.relation in RELATIONS:
            is_taken = RELATIONS[operation.relation](*self.compared)
            return operation.target if is_taken else instruction.end
        size = instruction.end - instruction.address
        encoding = int.from_bytes(self.program.bytes_at(instruction.address, size), "little")
        test = ZERO_TESTS[self.program.cpu.decoder](encoding, size)
        tested = test and state.get(self.machine.numbered[test[0]])
        if not test or not isinstance(tested, int):
            return None
        return operation.target if (tested == 0) == test[1] else instruction.end

    @cython.cfunc
    def value(self, state: Known, operand: op.Operand | None) -> int | Frame | None:
        if isinstance(operand, str):
            return state.get(operand)
        return None if operand is None else operand % (1 << self.bits)

    @cython.cfunc
    def put(self, state: Known, register: str, value: int | Frame | None) -> None:
        if value is None:
            state.pop(register, None)
        else:
            state[register] = value

    @cython.cfunc
    def carry_out(self, instruction: op.Instruction, operation: op.Operation, state: Known) -> None:
        if isinstance(operation, Copy):
            self.put(state, operation.target, self.value(state, operation.source))
        elif isinstance(operation, Compute):
            result = self.compute(state, operation.left, operation.operator, operation.right)
            self.put(state, operation.target, result)
        elif isinstance(operation, Load):
            self.put(state, operation.target, self.load(state, operation))
        elif isinstance(operation, Store):
            self.store(state, operation)
        elif isinstance(operation, op.Compare):
            left, right = self.value(state, operation.left), self.value(state, operation.right)
            self.compared = None
            if isinstance(left, int) and isinstance(right, int):
                self.compared = left, right
        elif not isinstance(operation, (op.Call, op.Jump, op.Branch)):
            self.forget(state, operation.targets if isinstance(operation, op.Clobber) else [*state])
        elif instruction.address in self.calls:
            self.call(instruction.address, state)
        elif isinstance(operation, op.Call):  # Of a helper, which is walked as part of its caller.
            state[operation.link] = instruction.end | self.program.thumb_bit

    @cython.cfunc
    def forget(self, state: Known, names: Iterable[str | tuple[int, int]]) -> None:
        self.publish(state)
        self.compared = None
        for name in names:
            state.pop(name, None)

    @cython.cfunc
    def call(self, address: int, state: Known) -> None:
        values = [(name, state.get(name)) for name in self.machine.arguments]
        numbers = frozenset([(name, one) for name, one in values if isinstance(one, int)])
        self.found.arguments[address] = numbers & self.found.arguments.get(address, numbers)
        self.forget(state, state.keys() - self.machine.preserved)

    @cython.cfunc
    def compute(
        self, state: Known, left: op.Operand, operator: op.Operator, right: op.Operand
    ) -> int | Frame | None:
        first, second = self.value(state, left), self.value(state, right)
        if isinstance(second, Frame) and operator == "+":
            first, second = second, first
        if isinstance(first, Frame) and isinstance(second, int) and operator in ("+", "-"):
            distance = op.signed(second, self.bits)
            return Frame(first.offset + (distance if operator == "+" else -distance))
        if isinstance(first, int) and isinstance(second, int) and operator != "either":
            is_long = operator in ("<<", ">>") and second > LONGEST_SHIFT
            return None if is_long else fold(first, operator, second, self.bits)
        self.lose(state, first)
        self.lose(state, second)
        return None

    @cython.cfunc
    def load(self, state: Known, load: Load) -> int | None:
        """Of constant memory, only what a compiler keeps for its own use is trusted. A variable
        there may be a setting that is changed in the finished image."""
        address, program = self.compute(state, load.base, "+", load.offset), self.program
        if isinstance(address, Frame):
            held = state.get((address.offset, load.size))
            if not isinstance(held, int):
                return None
            return op.signed(held, 8 * load.size) % (1 << self.bits) if load.signed else held
        if address is None or load.size > program.word:
            return None
        if not load.literal and not program.is_constant(address):
            return None
        value = program.read(address, load.size, load.signed)
        if not isinstance(value, int):
            return None
        function = program.code.at(address)
        if load.literal or (function is not None and function.start in program.sized):
            return value
        is_case = any([key[0] == value & ~program.thumb_bit for key in self.summary.blocks])
        return value if is_case and program.objects.at(address) is None else None

    @cython.cfunc
    def store(self, state: Known, store: Store) -> None:
        value = self.value(state, store.source)
        address = self.compute(state, store.base, "+", store.offset)
        if store.source is None or isinstance(value, Frame):
            self.publish(state)
        if not isinstance(address, Frame) or PRIVATE not in state:
            return
        low, high = address.offset, address.offset + store.size
        for slot in [name for name in state if isinstance(name, tuple)]:
            if slot[0] < high and low < slot[0] + slot[1]:
                del state[slot]
        if isinstance(value, int) and store.size <= self.program.word:
            state[low, store.size] = value % (1 << 8 * store.size)
