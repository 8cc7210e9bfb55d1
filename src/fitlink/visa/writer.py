"""Writing a vISA object: the header, kernel bodies, function bodies, then GEN binaries.

The header's size does not depend on the offsets in it, so it is written once with room left for
each, and they are filled in as the contents are appended. A value too large for its field is
refused.
"""

from fitlink.diagnostics import error, show
from fitlink.visa.model import (
    MAGIC,
    U8,
    U16,
    U32,
    Acyclic,
    Function,
    Kernel,
    Object,
    Variable,
    VisaVersion,
)


def write(contents: Object) -> bytes:
    """Encode what `read` returned.

    data = visa.write(visa.read("lib.isa"))
    """
    writer = _Writer(contents.version)
    # Encoded first, so that an overfull table is reported before a position in it.
    kernel_count, variable_count, function_count = (
        writer.encode(len(contents.kernels), U16, "the number of kernels"),
        writer.encode(len(contents.variables), U16, "the number of variables"),
        writer.encode(len(contents.functions), U16, "the number of functions"),
    )
    writer.header += kernel_count
    for kernel in contents.kernels:
        writer.kernel(kernel)
    writer.header += variable_count
    for variable in contents.variables:
        writer.variable(variable)
    writer.header += function_count
    for function in contents.functions:
        writer.function(function)
    return writer.finish()


class _Piece(Acyclic):
    """Bytes that follow the header, and the header's fields that point into them."""

    data: bytes
    # The position of each field, and the distance into `data` that it points.
    pointers: list[tuple[int, int]]


class _Writer:
    def __init__(self, version: VisaVersion) -> None:
        self.version = version
        self.header = bytearray(MAGIC + bytes(version))
        self.bodies: list[_Piece] = []
        self.binaries: list[_Piece] = []

    def encode(self, value: int, width: int, what: str, owner: bytes | None = None) -> bytes:
        limit = (1 << 8 * width) - 1
        if value > limit:
            whose = "" if owner is None else f" of {show(owner)}"
            message = f"{what}{whose} is {value}, but vISA {self.version} allows at most {limit}"
            raise error("visa-overflow", message, value=value, limit=limit)
        return value.to_bytes(width, "little")

    def number(self, value: int, width: int, what: str, owner: bytes | None = None) -> None:
        self.header += self.encode(value, width, what, owner)

    def name(self, name: bytes, width: int) -> None:
        self.number(len(name), width, "the length of the name", name)
        self.header += name

    def pointer(self, piece: _Piece, distance: int) -> None:
        piece.pointers.append((len(self.header), distance))
        self.header += bytes(U32)

    def extent(self, data: bytes, owner: bytes, pieces: list[_Piece]) -> _Piece:
        piece = _Piece(data, [])
        pieces.append(piece)
        self.pointer(piece, 0)
        self.number(len(data), U32, "the size", owner)
        return piece

    def relocations(self, unit: Kernel | Function) -> None:
        for table in (unit.variables, unit.functions):
            self.number(len(table), U16, "the number of relocations", unit.name)
            for relocation in table:
                for value in relocation:
                    self.number(value, U16, "a table position in the relocations", unit.name)

    def kernel(self, kernel: Kernel) -> None:
        self.name(kernel.name, self.version.name_width)
        body = self.extent(kernel.body.data, kernel.name, self.bodies)
        self.pointer(body, kernel.body.inputs_offset)
        self.relocations(kernel)
        self.number(len(kernel.binaries), U8, "the number of GEN binaries", kernel.name)
        for binary in kernel.binaries:
            self.number(binary.platform, U8, "a platform", kernel.name)
            self.extent(binary.code, kernel.name, self.binaries)

    def variable(self, variable: Variable) -> None:
        self.header.append(variable.linkage)
        self.name(variable.name, U16)
        self.number(variable.properties, U8, "the properties byte", variable.name)
        self.number(variable.elements, U16, "the element count", variable.name)
        self.header.append(0)  # No attributes.

    def function(self, function: Function) -> None:
        self.header.append(function.linkage)
        self.name(function.name, self.version.name_width)
        if function.body:
            self.extent(function.body.data, function.name, self.bodies)
        else:
            self.header += bytes(U32 + U32)
        self.relocations(function)

    def finish(self) -> bytes:
        pieces = self.bodies + self.binaries
        offset = len(self.header)
        for piece in pieces:
            for field, distance in piece.pointers:
                self.header[field : field + U32] = self.encode(offset + distance, U32, "an offset")
            offset += len(piece.data)
        self.encode(offset, U32, "the size of the file")
        return b"".join([self.header, *(piece.data for piece in pieces)])
