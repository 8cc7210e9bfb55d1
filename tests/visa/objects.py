"""vISA objects for tests and benchmarks: an encoder and a decoder that share no code with ours."""

import io
import struct
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from fitlink import LinkError, visa

SAMPLES = Path(__file__).parent / "samples"
EXTERN, STATIC, GLOBAL = range(3)
VERSIONS = [(3, minor) for minor in range(9)] + [(4, 0), (4, 1), (4, 2)]
# The first version with each set of field widths.
WIDTHS = [(3, 0), (3, 4), (3, 5), (3, 7)]


def samples(*names):
    return [(name, (SAMPLES / name).read_bytes()) for name in names]


def fcall(operand):
    return struct.pack("<BBHHBB", 0x67, 3, 0, operand, 1, 1)


def faddr(string):
    return struct.pack("<BHBIBBH", 0x50, string, 0, 32, 0, 0, 0x200)


@dataclass
class Unit:
    """A kernel or function. Its `strings` are numbered from 1, after its own name."""

    name: str
    linkage: int = EXTERN
    functions: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    binaries: list = field(default_factory=list)
    strings: list = field(default_factory=list)
    aliases: list = field(default_factory=list)
    attributes: list = field(default_factory=list)
    code: bytes = b"\x34\0\0\0"
    defined: bool = True
    stripped: bool = False
    # Set by the decoder.
    body: bytes = b""
    inputs_at: int = 0


@dataclass
class Variable:
    name: str
    linkage: int
    properties: int = 0x21
    elements: int = 8
    attribute_count: int = 0


@dataclass
class File:
    kernels: list = field(default_factory=list)
    functions: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    version: tuple = (3, 6)


def extern(name):
    return Unit(name, defined=False)


def calling(name, *callees, **more):
    """A unit in the name style."""
    code = b"".join(fcall(index + 1) for index in range(len(callees)))
    return Unit(name, strings=list(callees), code=code + b"\x34\0\0\0", **more)


def encode_body(unit, version, is_kernel):
    """Return a body with a record in every table, and the offset of its inputs."""
    x = "I" if version >= (3, 4) else "H"
    strings = [unit.name, *unit.strings, *(name for name, _ in unit.attributes)]
    attribute = struct.pack(f"<B{x}B", 1, 0, 2) + b"ab"
    body = struct.pack(f"<{x}", len(strings)) + b"".join(s.encode() + b"\0" for s in strings)
    body += struct.pack(f"<{x}{x}", 0, 1 + len(unit.aliases))
    for alias, scope in [(0, 0), *((alias, 1) for alias in unit.aliases)]:
        body += struct.pack(f"<{x}BH{x}HB", 0, 0x21, 8, alias, 0, scope) + attribute
    for count, detail in ["HH", "HH", "HB", "BH", "BH", "BH"]:
        body += struct.pack(f"<{count}{x}{detail}", 1, 0, 1) + attribute
    inputs_at = len(body)
    if is_kernel:
        body += struct.pack(f"<{'I' if version >= (3, 5) else 'B'}B{x}hH", 1, 0, 32, 32, 4)
    rest = (b"" if is_kernel else b"\1\1") + struct.pack("<H", len(unit.attributes))
    for index, (_, value) in enumerate(unit.attributes, 1 + len(unit.strings)):
        rest += struct.pack(f"<{x}B", index, len(value)) + value
    body += struct.pack("<II", len(unit.code), len(body) + 8 + len(rest)) + rest
    return body + (b"" if unit.stripped else unit.code), inputs_at


def name_length(version):
    return "<H" if version >= (3, 7) else "<B"


def encode(file, padding=0):
    """Unlike our writer, this puts each GEN binary after its kernel, and can leave gaps."""
    bodies = [encode_body(unit, file.version, True) for unit in file.kernels]
    bodies += [encode_body(unit, file.version, False) for unit in file.functions]
    header, _ = _lay_out(file, bodies, 0, padding)
    return b"".join(_lay_out(file, bodies, len(header), padding))


def _lay_out(file, bodies, start, padding):
    header, rest = bytearray(b"CISA" + bytes(file.version)), bytearray()
    bodies = iter(bodies)

    def put(layout, *values):
        header.extend(struct.pack(layout, *values))

    def name(text, layout):
        put(layout, len(text.encode()))
        header.extend(text.encode())

    def place(data):
        offset = start + len(rest)
        put("<II", offset if data else 0, len(data))
        rest.extend(data + bytes(padding))
        return offset

    def relocations(unit):
        for table in (unit.variables, unit.functions):
            put(f"<H{2 * len(table)}H", len(table), *(value for pair in table for value in pair))

    put("<H", len(file.kernels))
    for kernel in file.kernels:
        body, inputs_at = next(bodies)
        name(kernel.name, name_length(file.version))
        put("<I", place(body) + inputs_at)
        relocations(kernel)
        put("<B", len(kernel.binaries))
        for platform, code in kernel.binaries:
            put("<B", platform)
            place(code)
    put("<H", len(file.variables))
    for variable in file.variables:
        put("<B", variable.linkage)
        name(variable.name, "<H")
        put("<BHB", variable.properties, variable.elements, variable.attribute_count)
    put("<H", len(file.functions))
    for function, (body, _) in zip(file.functions, bodies, strict=True):
        put("<B", function.linkage)
        name(function.name, name_length(file.version))
        place(body if function.defined else b"")
        relocations(function)
    return header, rest


def decode(data):
    """Read a header. Each unit gets its `body` as bytes, and kernels their `inputs_at`."""
    stream = io.BytesIO(data)

    def take(layout):
        values = struct.unpack(layout, stream.read(struct.calcsize(layout)))
        return values if len(values) > 1 else values[0]

    def piece(offset, size):
        assert offset + size <= len(data)
        return data[offset : offset + size]

    def unit(is_kernel):
        linkage = EXTERN if is_kernel else take("<B")
        result = Unit(stream.read(take(name_length(version))).decode(), linkage)
        offset, size = take("<II")
        result.body, result.defined = piece(offset, size), size > 0
        result.inputs_at = take("<I") - offset if is_kernel else 0
        result.variables = [take("<HH") for _ in range(take("<H"))]
        result.functions = [take("<HH") for _ in range(take("<H"))]
        if is_kernel:
            result.binaries = [(take("<B"), piece(*take("<II"))) for _ in range(take("<B"))]
        return result

    def variable():
        linkage = take("<B")
        return Variable(stream.read(take("<H")).decode(), linkage, *take("<BHB"))

    assert take("4s") == b"CISA"
    version = take("BB")
    kernels = [unit(True) for _ in range(take("<H"))]
    variables = [variable() for _ in range(take("<H"))]
    return File(kernels, [unit(False) for _ in range(take("<H"))], variables, version)


def named(*files):
    """Encode files as the inputs a.isa, b.isa and so on."""
    encoded = [encode(file) if isinstance(file, File) else file for file in files]
    return [(f"{'abcdefgh'[number]}.isa", data) for number, data in enumerate(encoded)]


def names(entries):
    return [entry.name for entry in entries]


def link(*files, kernels=()):
    """Link, require that a second link changes nothing, and decode the output."""
    image = visa.link(named(*files), kernels).image
    assert visa.link([("again.isa", image)]).image == image
    return decode(image)


def refusal(*inputs, kernels=()):
    """The message for files, or their bytes, that must not link."""
    with pytest.raises(LinkError) as caught:
        visa.link(named(*inputs), kernels)
    return str(caught.value)
