"""Finding code that enables interrupts, on processors that disable them to take a trap.

Code that only puts back a saved status is told apart by how it made the value that it writes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import reduce
from operator import or_

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.summary import SummarySource
from fitlink.stack.machines import machine_for
from fitlink.stack.program import Executable, Extent

# By RISC-V's numbers: MIE of mstatus, SIE of sstatus, and MIE again through the CLIC's mnxti.
ENABLE_BITS = {0x300: 8, 0x100: 2, 0x345: 8}
RISCV_STATUS_ACCESS = re.compile(
    rb"(?=([\x73\xf3].(?:[\x00-\x0f][\x10\x30]|[\x50-\x5f]\x34)))", re.S
)
WRITE, SET, WRITE_CONSTANT, SET_CONSTANT = 1, 2, 5, 6
# `msr daifclr` with the I or the F bit.
AARCH64_UNMASK = re.compile(rb"\xff[\x41-\x43\x45-\x47\x49-\x4b\x4d-\x4f]\x03\xd5")


def enables_interrupts(program: Executable, source: SummarySource, start: int) -> int | None:
    """The address of an instruction that does so in this function."""
    if program.has_modes:
        return source[start].enables_interrupts
    function = program.code.at(start)
    if function is None or not program.cpu.trap_register:
        return None
    code = program.bytes_at(function.start, function.end - function.start)
    if program.cpu.trap_register == "mtvec":
        return next(riscv_enables(program, function, code), None)
    offsets = (match.start() for match in AARCH64_UNMASK.finditer(code))
    return next((function.start + offset for offset in offsets if not offset % 4), None)


def riscv_enables(program: Executable, function: Extent, code: bytes) -> Iterator[int]:
    from fitlink.stack.machines.riscv import NAMES

    accesses = {
        function.start + match.start(): int.from_bytes(match[1], "little")
        for match in RISCV_STATUS_ACCESS.finditer(code)
    }
    if not accesses:
        return
    listing, address = Disassembly(program, machine_for(program.image)), function.start
    status = StatusValues()
    while address <= max(accesses):
        status.arrive(address)
        if bits := accesses.get(address):
            kind, source, bit = bits >> 12 & 7, bits >> 15 & 31, ENABLE_BITS[bits >> 20]
            if kind in (WRITE_CONSTANT, SET_CONSTANT) and source & bit:
                yield address
            elif kind in (WRITE, SET) and source:
                # Bits to set are known ones, and a whole status is one that was saved.
                ones = status.ones.get(NAMES[source], -1 if kind == SET else status.added)
                if ones & bit:
                    yield address
        instruction = listing.at(address)
        for operation in instruction.paths[0]:
            status.follow(operation)
        if bits:
            status.ones[NAMES[bits >> 7 & 31]] = 0
        address = instruction.end


class StatusValues:
    """The bits that code has itself put in each register, read in the order of its addresses."""

    def __init__(self) -> None:
        self.ones: dict[str, int] = {}
        self.added = 0  # All that it has joined to other values, which may since have been spilled.
        self.at_labels: dict[int, list[dict[str, int]]] = {}
        self.has_left = False

    def arrive(self, address: int) -> None:
        """Code that follows a jump has the values of the branches that lead to it."""
        if self.has_left and (ways := self.at_labels.get(address)):
            names = set(ways[0]).intersection(*ways)
            self.ones = {name: reduce(or_, (way[name] for way in ways)) for name in names}
        self.has_left = False

    def of(self, operand: op.Operand) -> int | None:
        return operand if isinstance(operand, int) else self.ones.get(operand)

    def follow(self, operation: op.Operation) -> None:
        if isinstance(operation, op.Copy):
            self.assign(operation.target, self.of(operation.source))
        elif isinstance(operation, op.Compute):
            left, right = self.of(operation.left), self.of(operation.right)
            result = None
            if operation.operator == "|":
                result = (left or 0) | (right or 0)
                self.added |= result
            elif operation.operator == "&":
                result = (left or 0) & (-1 if right is None else right)
            elif operation.operator == "+" and left is not None and right is not None:
                result = left + right
            self.assign(operation.target, result)
        elif isinstance(operation, op.Load):
            self.assign(operation.target, None)
        elif isinstance(operation, op.Clobber):
            for target in operation.targets:
                self.assign(target, None)
        elif isinstance(operation, op.Branch | op.Jump):
            self.has_left = isinstance(operation, op.Jump)
            if isinstance(operation.target, int):
                self.at_labels.setdefault(operation.target, []).append(self.ones.copy())

    def assign(self, register: str, ones: int | None) -> None:
        if ones is None:
            self.ones.pop(register, None)
        else:
            self.ones[register] = ones
