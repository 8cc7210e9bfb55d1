"""What a vISA object holds, and the size of each thing, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from fitlink.diagnostics import show
from fitlink.files import read_named
from fitlink.parameters import Buffer, Source, checked
from fitlink.visa.model import Function, Linkage
from fitlink.visa.reader import read


@dataclass(frozen=True)
class ListedBinary:
    platform: int
    size: int


@dataclass(frozen=True)
class ListedKernel:
    """`size` is that of the body, which does not include the GEN binaries."""

    name: str
    size: int
    stripped: bool
    binaries: list[ListedBinary]


@dataclass(frozen=True)
class ListedFunction:
    name: str
    size: int
    linkage: str


@dataclass(frozen=True)
class ListedVariable:
    """`size` is the register space that it takes. It takes none in the file."""

    name: str
    size: int
    linkage: str
    type: str
    elements: int


@dataclass(frozen=True)
class Listing:
    """`dataclasses.asdict` makes this ready for JSON."""

    version: str
    size: int
    kernels: list[ListedKernel]
    functions: list[ListedFunction]
    variables: list[ListedVariable]


@checked
def list_contents(source: Source, data: Buffer | None = None) -> Listing:
    """List an object, in the order of its tables. The arguments are those of `read`.

    names = [kernel.name for kernel in visa.list_contents("lib.isa").kernels]
    """
    if data is None:
        data, source = read_named(source, "<memory>")
    contents = read(source, data)
    is_index_style = contents.is_index_style()
    return Listing(
        str(contents.version),
        len(data),
        [
            ListedKernel(
                show(kernel.name),
                len(kernel.body.data),
                kernel.body.code_at is None,
                [ListedBinary(binary.platform, len(binary.code)) for binary in kernel.binaries],
            )
            for kernel in contents.kernels
        ],
        [_list_function(function, is_index_style) for function in contents.functions],
        [
            ListedVariable(show(v.name), v.size, v.linkage.name.lower(), v.type, v.elements)
            for v in contents.variables
        ],
    )


def _list_function(function: Function, is_index_style: bool) -> ListedFunction:
    """Give the linkage that a link goes by, which for a definition is never extern."""
    if not function.body:
        return ListedFunction(show(function.name), 0, "extern")
    is_global = function.linkage == Linkage.GLOBAL or not is_index_style
    linkage = "global" if is_global else "static"
    return ListedFunction(show(function.name), len(function.body.data), linkage)
