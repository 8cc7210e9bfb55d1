"""Build attributes: a section of subsections, each with a name and then tags with values.

Arm's and RISC-V's ABIs share one format for a subsection, and AArch64's has another.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, damaged_elf, foreign_input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator, Mapping

    from fitlink.model.files import InputFile

    Known = Mapping[int, Container[int | bytes] | None]  # Each tag's values. None stands for any.

FORMAT = b"A"
WHOLE_FILE = 1
NUMBER, TEXT, NUMBER_AND_TEXT = range(3)  # The forms of a value.


def distinct(objects: list[InputFile]) -> list[InputFile]:
    """The first object to have each set of attributes. Most links have only a few sets."""
    firsts: dict[bytes, InputFile] = {}
    for file in objects:
        firsts.setdefault(file.attributes, file)
    return list(firsts.values())


def subsections(file: InputFile) -> Iterator[tuple[bytes, bytes]]:
    """The name and the contents of each."""
    if file.attributes[:1] not in (FORMAT, b""):
        message = f"its build attributes are in the unknown format {file.attributes[0]:#x}"
        raise foreign_input(file, message)
    for block in _blocks(file, file.attributes[1:], 0):
        name, _, contents = block[4:].partition(b"\0")
        yield name, contents


def read_attributes(
    file: InputFile, vendor: bytes, form_of: Callable[[int], int]
) -> dict[int, int | bytes]:
    """Return the attributes that `vendor` defines and that cover the whole file.

    Both ABIs let a linker skip the others: they may not bear on whether objects work together.
    """
    attributes: dict[int, int | bytes] = {}
    for name, contents in subsections(file):
        if name == vendor:
            for scope in _blocks(file, contents, 1):
                if scope[0] == WHOLE_FILE:
                    attributes.update(read_pairs(file, scope[5:], form_of))
    return attributes


def read_pairs(
    file: InputFile, contents: bytes, form_of: Callable[[int], int]
) -> Iterator[tuple[int, int | bytes]]:
    """Each tag with its value. A value of two parts is the number's byte followed by the text."""
    data = iter(contents)
    while (tag := _number(data)) is not None:
        form = form_of(tag)
        number = 0 if form == TEXT else _number(data)
        if number is None:
            raise cut_short(file)
        text = b"" if form == NUMBER else bytes(iter(data.__next__, 0))
        if form == NUMBER_AND_TEXT:
            text = _unsigned(number) + text if number else b""
        yield tag, number if form == NUMBER else text


def check_known(
    file: InputFile, table: dict[int, int | bytes], known: Known, *, strict: bool = True
) -> dict[int, int | bytes]:
    """Return the attributes that we know. Both ABIs let a tool ignore only tags 64 to 127."""
    understood = {}
    for tag, value in table.items():
        values = known.get(tag, ())
        if values is None or value in values:
            understood[tag] = value
        elif strict and tag % 128 < 64:
            problem = "which fitlink does not know and may not ignore"
            raise foreign_input(file, f"its build attribute {tag} is {value!r}, {problem}")
    return understood


def cut_short(file: InputFile) -> LinkError:
    return damaged_elf(file, "its build attributes are cut short")


def write_attributes(vendor: bytes, attributes: dict[int, int | bytes]) -> bytes:
    pairs = b"".join(
        _unsigned(tag) + (value + b"\0" if isinstance(value, bytes) else _unsigned(value))
        for tag, value in attributes.items()
        if value
    )
    body = vendor + bytes([0, WHOLE_FILE]) + (5 + len(pairs)).to_bytes(4, "little") + pairs
    return FORMAT + (4 + len(body)).to_bytes(4, "little") + body if pairs else b""


def _blocks(file: InputFile, data: bytes, length_at: int) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        size = int.from_bytes(data[start + length_at : start + length_at + 4], "little")
        if not length_at + 4 <= size <= len(data) - start:
            raise cut_short(file)
        yield data[start : start + size]
        start += size


def _number(data: Iterator[int]) -> int | None:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
        if (shift := shift + 7) >= 64:
            break
    return None


def _unsigned(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _unsigned(number >> 7)
