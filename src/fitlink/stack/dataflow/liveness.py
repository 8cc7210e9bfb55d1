"""Which registers each block may read before it writes them. The others need not be followed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from cython.cimports.fitlink.stack.frames.operations import Compute, Copy, Load, Store

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Key, Summary


def result_registers(machine: op.Decoder) -> tuple[str, ...]:
    """RISC-V returns in two of its eight registers. LLVM may use all four of Arm's."""
    return machine.arguments[: 2 if len(machine.arguments) > 4 else 4]


def operands(operation: op.Operation, machine: op.Decoder) -> Iterable[op.Operand | None]:
    match operation:
        case Copy(_, source):
            return [source]
        case Compute(_, left, _, right) | Load(_, left, right) | op.Compare(left, right):
            return [left, right]
        case Store(source, base, offset):
            return [source, base, offset]
        case op.Clobber(_, sources):
            return sources
        case op.Call(target) | op.Jump(str(target)) | op.Signal("trap-return", target):
            return [target, *machine.arguments]
        case op.Trap() | op.Stop():
            return machine.arguments
    return []


def wanted_registers(
    functions: Functions, summary: Summary, callees: Mapping[int, set[int | None]]
) -> dict[Key, list[str]]:
    listing, machine = functions.listing, functions.listing.machine
    wanted: dict[Key, set[str]] = {}
    edges: list[tuple[Key, Key, frozenset[str]]] = []  # Each with what is written before it.
    hidden = [key for key, block in summary.blocks.items() if block.is_hidden]
    for key, block in summary.blocks.items():
        read: set[str] = set()
        written: set[str] = set()
        address = key[0]
        exits: dict[int, list[Key]] = {}
        for at, following in block.exits:
            exits.setdefault(at, []).append(following)
        edges += ((key, following, frozenset()) for following in hidden)
        while address <= block.last:
            instruction = listing.at(address)
            edges += ((key, following, frozenset(written)) for following in exits.get(address, ()))
            if address in callees:
                read.update(set(machine.arguments) - written)
            for path in instruction.paths:
                for operation in path:
                    for name in operands(operation, machine):
                        if isinstance(name, str) and name not in written:
                            read.add(name)
                    is_certain = len(instruction.paths) == 1
                    if is_certain and isinstance(operation, (Copy, Compute, Load)):
                        written.add(operation.target)
            address = instruction.end
        wanted[key] = read
    has_changed = True
    while has_changed:
        has_changed = False
        for key, following, kept_out in reversed(edges):
            if more := wanted[following] - kept_out - wanted[key]:
                wanted[key] |= more
                has_changed = True
    return {key: sorted(names - {op.SP, op.SCRATCH, op.ADDRESS}) for key, names in wanted.items()}
