"""What the techniques ask of an instruction set.

An instruction's meaning comes from the decoders of `stack.machines`. They keep only what bears on
the stack, so where one may have left a source out, every field that could name one counts as read.
A subclass adds the encodings that shrinking writes, and says which instructions may be moved.
"""

from collections.abc import Callable, Iterable

import cython
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import Index, i64, u32
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Form, Shape

from fitlink.model.files import InputFile
from fitlink.stack.frames import operations as op
from fitlink.targets.attributes import read_attributes
from fitlink.targets.base import Target

BASE = 0x1000_0000  # Where an instruction is taken to stand when it is decoded.


def merged_attributes(
    target: Target, vendor: bytes, form_of: Callable[[int], int]
) -> dict[int, int | bytes]:
    merged = InputFile(b"<linker>")
    merged.attributes = target.attributes
    return read_attributes(merged, vendor, form_of)


class Machine:
    def __init__(self, names: tuple[str, ...], preserved: frozenset[str]) -> None:
        self.shapes: dict[bytes, Shape | None] = {}
        self.bits = {name: bit(number) for number, name in enumerate(names)}
        self.preserved: u32 = self.mask_of(preserved)
        self.stack_pointer: u32 = self.bits[op.SP]
        self.link: u32 = 0
        self.spare_link: u32 = 0  # A register that a call may use while `link` is busy.
        self.frame_pointer: u32 = 0
        self.padding = b""
        self.code_label = b""  # The mapping symbol that code must begin with.
        self.branch_bias: i64 = 0  # How far the program counter is ahead of a branch.
        self.has_far_jumps = True  # Whether a jump can reach all of a group.
        # Types of relocation.
        self.movable_types: frozenset[int] = frozenset()  # These mean the same at any address.
        self.marker_types: frozenset[int] = frozenset()  # These stay, but their code may shift.
        self.label_types: frozenset[int] = frozenset()  # These name an instruction's other half.
        self.branch_types: frozenset[int] = frozenset()  # These lead to their symbols.
        self.call_pairs: tuple[int, ...] = ()  # These make one call of two instructions.
        self.difference_types: tuple[int, ...] = ()  # Add and subtract, if code may yet relax.
        self.offset_type: Index = 0  # It stores 32 bits.
        self.alignment_type: Index = 0  # Its addend is a number of bytes of padding.
        self.relax_type: Index = 0
        self.high_part_type: Index = 0  # Relaxation may delete its instruction.

    def length_of(self, halfword: i64) -> i64:
        raise NotImplementedError

    def lower(self, code: bytes, address: int) -> op.Path | None:
        """What the decoder makes of one instruction, or of a pair that makes a call."""
        raise NotImplementedError

    def refine(self, shape: Shape, is_exact: bool) -> bool:
        """Add its forms and flags, and return whether it is understood."""
        raise NotImplementedError

    def jump_forms(self, short: bool) -> tuple[Form, ...]:
        raise NotImplementedError

    def call_forms(self, link: int, short: bool) -> tuple[Form, ...]:
        raise NotImplementedError

    def return_through(self, link: int, short: bool) -> bytes:
        raise NotImplementedError

    def table_of(self, callee: bytes) -> tuple[int, bool] | None:
        """If code that begins so jumps by the table after its call: an entry's size and sign."""
        return None

    def allows_short_forms(self, file_flags: int) -> bool:
        return True

    def shape_of(self, code: bytes) -> Shape | None:
        if code not in self.shapes:
            self.shapes[code] = self.describe(code)
        return self.shapes[code]

    def shapes_in(self, data: bytes) -> list[Shape | None]:
        """Take all the bytes for instructions. One that is unknown or cut short is None."""
        shapes = []
        offset: i64 = 0
        while offset + 2 <= len(data):
            end = offset + self.length_of(read16(span_of(data).data + offset))
            shapes.append(self.shape_of(data[offset:end]) if end <= len(data) else None)
            offset = end
        return shapes

    def describe(self, code: bytes) -> Shape | None:
        path = self.lower(code, BASE)
        if path is None:
            return None
        shape = Shape(code)
        shape.kind = items.PLAIN if path else items.PADDING
        is_exact = path != (op.FORGET_FLAGS,)
        for operation in path:
            if type(operation) is op.Stop and operation.problem:
                return None
            is_exact &= bool(self.add_operation(shape, operation))
        shape.writes |= shape.kills
        if shape.writes & self.frame_pointer and shape.reads & self.stack_pointer:
            shape.flags |= 0 if shape.flags & items.LOADS else items.SETS_FRAME
        return shape if self.refine(shape, is_exact) else None

    def add_operation(self, shape: Shape, operation: op.Operation) -> cython.int:
        """Return whether the operation names all its sources."""
        if isinstance(operation, op.Compute):
            shape.reads |= self.mask_of((operation.left, operation.right))
            shape.kills |= self.mask_of((operation.target,))
        elif isinstance(operation, op.Compare):
            shape.reads |= self.mask_of((operation.left, operation.right))
        elif isinstance(operation, op.Load):
            shape.reads |= self.mask_of((operation.base, operation.offset))
            shape.kills |= self.mask_of((operation.target,))
            shape.flags |= items.LOADS
            if operation.literal:
                if shape.kind != items.LOAD:
                    shape.kind, shape.distance = items.LOAD, _distance(operation.base)
                    shape.distance += _distance(operation.offset) + BASE
                shape.width += operation.size
        elif isinstance(operation, op.Store):
            shape.reads |= self.mask_of((operation.source, operation.base, operation.offset))
            shape.saves |= self.mask_of((operation.source,)) if operation.base == op.SP else 0
            shape.flags |= items.STORES
            return operation.source is not None
        elif isinstance(operation, op.Copy):
            shape.reads |= self.mask_of((operation.source,))
            shape.kills |= self.mask_of((operation.target,))
            shape.distance = _distance(operation.source)
        elif isinstance(operation, op.Clobber):
            shape.reads |= self.mask_of(operation.sources)
            shape.writes |= self.mask_of(operation.targets)
            return False
        elif isinstance(operation, op.Branch):
            shape.kind, shape.distance = items.BRANCH, _distance(operation.target)
        elif isinstance(operation, op.Jump):
            shape.reads |= self.mask_of((operation.target,))
            shape.kind = items.RETURN if operation.returns else items.INDIRECT
            if isinstance(operation.target, int):
                shape.kind, shape.distance = items.JUMP, _distance(operation.target)
        elif isinstance(operation, op.Call):
            shape.reads |= self.mask_of((operation.target,))
            shape.kills |= self.mask_of((operation.link,))
            shape.kind, shape.distance = items.CALL, _distance(operation.target)
        elif isinstance(operation, op.Signal) and operation.kind == "floating-point":
            return False
        else:
            shape.kind = items.STOP if isinstance(operation, op.Stop) else shape.kind
            shape.flags |= items.FIXED | (items.TRAPS if isinstance(operation, op.Trap) else 0)
            shape.reads |= self.link
            return False
        return True

    def mask_of(self, operands: Iterable[object]) -> u32:
        mask: u32 = 0
        for operand in operands:
            if isinstance(operand, str):
                mask |= self.bits.get(operand, 0)
        return mask


@cython.cfunc
def _distance(place: object) -> i64:
    return (place if isinstance(place, int) else 0) - BASE
