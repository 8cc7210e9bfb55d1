"""Operations as a walk carries them out: rows that give each register by number.

An instruction is lowered to steps when a walk first comes to it, since it is walked several times.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    HashTableRef,
    first_slot,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import WordVector, push
from cython.cimports.fitlink.native.types import Index, Indices, Words, u64
from cython.cimports.fitlink.stack.frames.operations import (
    Branch,
    Call,
    Clobber,
    Compare,
    Compute,
    Copy,
    Instruction,
    Jump,
    Load,
    Store,
    Trap,
)
from cython.cimports.fitlink.stack.frames.rows import ValueRef, ValueRefs, ValueRows, low_word
from cython.cimports.fitlink.stack.frames.steps import (
    CLOBBER,
    COMPARE,
    COMPUTE,
    CONTROL,
    COPY,
    LOAD,
    STORE,
    InstructionRef,
    InstructionRow,
    PathRef,
    PathRefs,
    PathRow,
    SourceRef,
    Step,
    StepRef,
    hash_address,
)

from fitlink.stack.frames import values
from fitlink.stack.frames.operations import ADDRESS, SCRATCH, SP, Decoder, Operand, Operation, Path

# A constant that an instruction adds is an offset if it is less than this, and never an address.
LARGEST_OFFSET = 1 << 16
OPERATORS = cython.declare(dict, values.OPERATORS)


class Steps:
    def __init__(self, machine: Decoder) -> None:
        # The registers of the calling convention come first, and others join as they are met.
        names = (SP, *machine.arguments, *sorted(machine.preserved), *machine.temporaries)
        self.names = list(dict.fromkeys([*names, machine.link]))
        self.arguments, self.conventional = len(machine.arguments), len(self.names)
        assert self.conventional <= 64  # A set of them is a word, with a bit for each.
        self.names += [SCRATCH, ADDRESS]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.link = self.numbers[machine.link]
        self.masks: dict[frozenset[str], int] = {}
        self.sets: dict[int, frozenset[str]] = {}
        self.constants = ValueRows(machine.word, self.names)
        self.found: WordVector  # Pointers to the rows that these two tables hold.
        self.instructions: HashTable
        self.paths: HashTable
        room = self.constants.arena.allocate(self.conventional * cython.sizeof(ValueRef))
        self.entry_values = cython.cast(ValueRefs, room)
        for register in range(self.conventional):
            self.entry_values[register] = self.constants.argument(register, True)

    def number_of(self, register: str) -> Index:
        if (number := self.numbers.get(register)) is None:
            number = self.numbers[register] = len(self.names)
            self.names.append(register)
        return number

    def mask_of(self, registers: frozenset[str]) -> u64:
        if (mask := self.masks.get(registers)) is None:
            mask = self.masks[registers] = sum([bit(self.numbers[name]) for name in registers])
        return mask

    def set_of(self, mask: u64) -> frozenset[str]:
        if mask not in self.sets:
            numbers = range(self.conventional)
            self.sets[mask] = frozenset([self.names[n] for n in numbers if mask & bit(n)])
        return self.sets[mask]

    def find(self, table: HashTableRef, key: u64, size: u64) -> cython.p_void:
        """The row that begins with a word. If there is none, it is made."""
        arena = self.constants.arena
        make_room(arena, table, self.found.count + 1)
        slot = first_slot(table, hash_address(key))
        while slot.value:
            row = cython.cast(Words, self.found.data[slot.value - 1])
            if row[0] == key:
                return row
            slot = next_slot(table, slot)
        row = cython.cast(Words, arena.allocate(size))
        added = push(arena, cython.address(self.found), cython.sizeof(u64))
        row[0], self.found.data[added] = key, cython.cast(u64, row)
        slot.value, slot.hash = added + 1, hash_address(key)
        return row

    def row_at(self, address: u64) -> InstructionRef:
        """The one row for an address, whether or not anything has been decoded there."""
        row = self.find(cython.address(self.instructions), address, cython.sizeof(InstructionRow))
        return cython.cast(InstructionRef, row)

    def path_row(self, path: Path) -> PathRef:
        identity = cython.cast(u64, cython.cast(cython.p_void, path))
        found = self.find(cython.address(self.paths), identity, cython.sizeof(PathRow))
        row = cython.cast(PathRef, found)
        if not row.steps:
            row.count = len(path)
            room = self.constants.arena.allocate(row.count * cython.sizeof(Step))
            row.steps = cython.cast(StepRef, room)
            for at in range(row.count):
                self.fill(row.steps + at, path[at])
        return row

    def lower(self, row: InstructionRef, instruction: Instruction) -> None:
        arena, count = self.constants.arena, len(instruction.paths)
        paths = cython.cast(PathRefs, arena.allocate(count * cython.sizeof(PathRef)))
        path: tuple[Operation, ...] = ()
        for way in range(count):
            path = instruction.paths[way]
            paths[way] = self.path_row(path)
        row.is_padding = count == 1 and len(path) == 0
        row.may_stop = len(path) != 0 and isinstance(path[-1], Call | Trap)
        row.following = self.row_at(low_word(instruction.end))
        row.paths, row.path_count = paths, count

    def fill(self, step: StepRef, operation: Operation) -> None:
        left: Operand | None
        right: Operand | None
        may_be_address: cython.bint = True
        if isinstance(operation, Compute):
            compute: Compute = operation
            step.kind, step.operator = COMPUTE, OPERATORS[compute.operator]
            step.target, left, right = self.number_of(compute.target), compute.left, compute.right
        elif isinstance(operation, Compare):
            compare: Compare = operation
            step.kind, left, right = COMPARE, compare.left, compare.right
        elif isinstance(operation, Copy):
            copy: Copy = operation
            step.kind, may_be_address = COPY, copy.may_be_address
            step.target, left, right = self.number_of(copy.target), copy.source, None
        elif isinstance(operation, Load):
            load: Load = operation
            step.kind, step.size = LOAD, load.size
            step.is_signed, step.is_literal = bool(load.signed), bool(load.literal)
            step.target, left, right = self.number_of(load.target), load.base, load.offset
        elif isinstance(operation, Store):
            store: Store = operation
            step.kind, step.size, left, right = STORE, store.size, store.base, store.offset
            self.fill_source(cython.address(step.stored), store.source)
        elif isinstance(operation, Clobber):
            clobber: Clobber = operation
            step.kind, step.size, step.sources = CLOBBER, len(clobber.targets), len(clobber.sources)
            room = self.constants.arena.allocate((step.size + step.sources) * cython.sizeof(Index))
            step.registers = cython.cast(Indices, room)
            for at, name in enumerate(clobber.targets + clobber.sources):
                step.registers[at] = self.number_of(name)
            return
        else:
            step.kind, step.operation = CONTROL, cython.cast(cython.p_void, operation)
            left = operation.target if isinstance(operation, Branch | Call | Jump) else None
            right = None
        self.fill_source(cython.address(step.left), left)
        self.fill_source(cython.address(step.right), right)
        is_scratch = self.conventional <= step.target < self.conventional + 2
        step.forms_address = may_be_address and not is_scratch

    def fill_source(self, source: SourceRef, operand: Operand | None) -> None:
        if operand is None:
            source.constant = self.constants.anything
        elif isinstance(operand, str):
            source.register = self.number_of(operand)
        else:
            source.constant = self.constants.number(low_word(operand))
            source.is_offset = operand < LARGEST_OFFSET
