"""Pointers in packed records, which a processor with no unaligned loads reads a byte at a time."""

from __future__ import annotations

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions

# By register, the bits that hold what was loaded, with nothing added to it.
Pieces = dict[op.Operand, int]


def is_loaded_in_pieces(functions: Functions, start: int, site: int) -> bool:
    """Whether a call's pointer is only the parts of a word, loaded and put side by side."""
    firsts = {key[0] for key, one in functions[start].blocks.items() if key[0] <= site <= one.last}
    listing, pieces = functions.listing, Pieces()
    if not firsts:
        return False
    instruction = listing.at(max(firsts))
    while instruction.address <= site:
        if len(instruction.paths) != 1:
            pieces.clear()
        for operation in instruction.paths[0] if len(instruction.paths) == 1 else ():
            if instruction.address == site and isinstance(operation, op.Call | op.Jump):
                return pieces.get(operation.target) == (1 << 8 * listing.program.word) - 1
            follow(operation, pieces, listing.program.word)
        instruction = listing.at(instruction.end)
    return False


def follow(operation: op.Operation, pieces: Pieces, word: int) -> None:
    match operation:
        case op.Load(target, _, _, size, signed):
            pieces[target] = 0 if signed or size >= word else (1 << 8 * size) - 1
        case op.Copy(target, source):
            pieces[target] = pieces.get(source, 0)
        case op.Compute(target, left, "<<", int(count)):
            pieces[target] = pieces.get(left, 0) << count
        case op.Compute(target, left, "extend" | "truncate", int(count)):
            pieces[target] = pieces.get(left, 0) % (1 << count)
        # RISC-V's decoder gives only the operands of an `or`.
        case op.Compute(target, left, "|" | "+", right) | op.Clobber((target,), (left, right)):
            first, second = pieces.get(left, 0), pieces.get(right, 0)
            pieces[target] = first | second if first and second and not first & second else 0
        case op.Compute(target):
            pieces[target] = 0
        case op.Clobber(targets):
            pieces.update(dict.fromkeys(targets, 0))
        case op.Call() | op.Trap():
            pieces.clear()
