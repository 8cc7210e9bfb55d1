"""Reading a vISA object, with every offset, size and table position checked.

The header lists kernels, variables and functions, and gives the offset of each body and GEN
binary. Producers put those in different orders and pad the file, so only the offsets count.
"""

from __future__ import annotations

from itertools import pairwise

from fitlink.diagnostics import LinkError, error, show
from fitlink.files import read_named
from fitlink.parameters import Buffer, Source, checked
from fitlink.visa.body import read_body
from fitlink.visa.cursor import Cursor
from fitlink.visa.model import (
    ALIGNMENTS,
    MAGIC,
    U8,
    U16,
    U32,
    VERSIONS,
    Acyclic,
    Body,
    Function,
    GenBinary,
    Kernel,
    Linkage,
    Object,
    Relocations,
    Variable,
    VisaVersion,
)


def is_visa(data: Buffer) -> bool:
    """Whether bytes begin as a vISA object does.

    assert visa.is_visa(Path("lib.isa").read_bytes())
    """
    return data[: len(MAGIC)] == MAGIC


@checked
def read(source: Source, data: Buffer | None = None) -> Object:
    """Read an object, given as a path or as bytes. With `data`, `source` only names it in errors.

    kernels = visa.read("lib.isa").kernels
    """
    data, name = read_named(source, "<memory>") if data is None else (data, str(source))
    if not is_visa(data):
        raise error("visa-malformed", "not a vISA object: it does not begin with CISA", place=name)
    return _Reader(name, bytes(data)).read()


class _Extent(Acyclic, order=True):
    offset: int
    size: int
    subject: str


class _UnitEntry(Acyclic):
    """The fields that kernels and functions share in the header."""

    name: bytes
    extent: _Extent
    inputs_offset: int
    variables: Relocations
    functions: Relocations


class _Reader:
    def __init__(self, source: str, data: bytes) -> None:
        self.source = source
        self.data = data
        self.cursor = Cursor(data, source, "header")
        self.extents: list[_Extent] = []
        self.variable_count = 0
        self.version = self.read_version()

    def read(self) -> Object:
        entries = (self.unit_entry("kernel") for _ in self.table("kernels"))
        kernels = [(entry, self.binaries(entry)) for entry in entries]
        variables = [self.variable() for _ in self.table("variables")]
        functions = [(self.linkage(), self.unit_entry("function")) for _ in self.table("functions")]
        # With overlaps ruled out first, reading the bodies costs no more than the file's size.
        self.check_extents()
        self.variable_count = len(variables)
        for entry in [entry for entry, _ in kernels] + [entry for _, entry in functions]:
            self.check_positions(entry.extent, entry.variables, "variable", len(variables))
            self.check_positions(entry.extent, entry.functions, "function", len(functions))
        return Object(
            self.version,
            [self.kernel(entry, binaries) for entry, binaries in kernels],
            variables,
            [self.function(entry, linkage) for linkage, entry in functions],
        )

    def read_version(self) -> VisaVersion:
        number = self.cursor.number
        number(len(MAGIC), "its magic")
        version = VisaVersion(number(U8, "its version"), number(U8, "its version"))
        if version not in VERSIONS:
            message = f"vISA version {version} is not supported"
            notes = [f"the versions are {', '.join(map(str, VERSIONS))}"]
            raise error("visa-version", message, place=self.source, notes=notes)
        return version

    def table(self, what: str) -> range:
        return range(self.cursor.number(U16, f"its count of {what}"))

    def linkage(self) -> Linkage:
        code = self.cursor.number(U8, "a linkage")
        if code > Linkage.GLOBAL:
            raise self.cursor.fault(f"linkage {code} is not 0, 1 or 2", self.cursor.position - U8)
        return Linkage(code)

    def extent(self, subject: str) -> _Extent:
        number = self.cursor.number
        extent = _Extent(number(U32, "an offset"), number(U32, "a size"), subject)
        if extent.size:
            self.extents.append(extent)
        return extent

    def relocations(self) -> Relocations:
        number, what = self.cursor.number, "a relocation table"
        return tuple([(number(U16, what), number(U16, what)) for _ in range(number(U16, what))])

    def unit_entry(self, kind: str) -> _UnitEntry:
        name = self.cursor.counted(self.version.name_width, "a name")
        extent = self.extent(f"{kind} {show(name)}")
        inputs_offset = self.cursor.number(U32, "an offset") if kind == "kernel" else 0
        return _UnitEntry(name, extent, inputs_offset, self.relocations(), self.relocations())

    def binaries(self, kernel: _UnitEntry) -> list[tuple[int, _Extent]]:
        number, what = self.cursor.number, "a table of GEN binaries"
        subject = f"a GEN binary of {kernel.extent.subject}"
        return [(number(U8, what), self.extent(subject)) for _ in range(number(U8, what))]

    def variable(self) -> Variable:
        number, what = self.cursor.number, "a variable"
        linkage = self.linkage()
        name = self.cursor.counted(U16, what)
        properties = number(U8, what)
        if properties >> 4 >= len(ALIGNMENTS):
            message = f"variable {show(name)} has the unknown alignment code {properties >> 4}"
            raise self.cursor.fault(message, self.cursor.position - U8)
        variable = Variable(name, linkage, properties, number(U16, what))
        if number(U8, what):
            raise error(
                "visa-variable-attributes",
                f"variable {show(name)} has attributes, which are not supported at file scope",
                place=self.source,
                notes=["Intel's readers disagree on their layout"],
            )
        return variable

    def check_extents(self) -> None:
        extents = sorted([_Extent(0, self.cursor.position, "the header"), *self.extents])
        for before, extent in pairwise(extents):
            if extent.offset + extent.size > len(self.data):
                raise self.fault(extent, f"runs past the end of the file ({len(self.data)} bytes)")
            if extent.offset < before.offset + before.size:
                raise self.fault(extent, f"overlaps {before.subject}")
        end = extents[-1].offset + extents[-1].size
        if self.data[end:].lstrip(b"\0").startswith(MAGIC):
            message = f"another vISA object follows this one, which ends at offset {end}"
            notes = ["give each object as a file of its own"]
            raise error("visa-malformed", message, place=self.source, notes=notes, offset=end)

    def kernel(self, entry: _UnitEntry, binaries: list[tuple[int, _Extent]]) -> Kernel:
        code = tuple(GenBinary(platform, self.contents(extent)) for platform, extent in binaries)
        body = self.body(entry, is_kernel=True, has_binaries=any(gen.code for gen in code))
        found = entry.extent.offset + body.inputs_offset
        if entry.inputs_offset != found:
            problem = f"has its inputs at offset {found}, but the header says {entry.inputs_offset}"
            raise self.fault(entry.extent, problem)
        return Kernel(entry.name, body, entry.variables, entry.functions, code)

    def function(self, entry: _UnitEntry, linkage: Linkage) -> Function:
        body = None
        if entry.extent.size:
            body = self.body(entry, is_kernel=False, has_binaries=False)
        elif linkage != Linkage.EXTERN or entry.extent.offset:
            raise self.fault(entry.extent, "is a definition with no body")
        return Function(entry.name, linkage, body, entry.variables, entry.functions)

    def body(self, entry: _UnitEntry, *, is_kernel: bool, has_binaries: bool) -> Body:
        extent = entry.extent
        cursor = Cursor(self.contents(extent), self.source, extent.subject, extent.offset)
        body = read_body(cursor, self.version, is_kernel=is_kernel, has_binaries=has_binaries)
        variables = dict(entry.variables)
        # A number with no relocation is itself a position.
        unmapped = tuple((number, number) for number in body.aliased if number not in variables)
        self.check_positions(extent, unmapped, "variable", self.variable_count)
        return body

    def check_positions(
        self, extent: _Extent, relocations: Relocations, kind: str, count: int
    ) -> None:
        for _, position in relocations:
            if position >= count:
                raise self.fault(extent, f"refers to {kind} {position}, but the file has {count}")

    def contents(self, extent: _Extent) -> bytes:
        return self.data[extent.offset : extent.offset + extent.size]

    def fault(self, extent: _Extent, problem: str) -> LinkError:
        message = f"{extent.subject} ({extent.size} bytes at offset {extent.offset}) {problem}"
        return error("visa-malformed", message, place=self.source, offset=extent.offset)
