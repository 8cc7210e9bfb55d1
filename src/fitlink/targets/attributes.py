"""Build attributes, in the format that Arm's and RISC-V's ABIs share: tags with values."""

from __future__ import annotations

from fitlink.diagnostics import error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from fitlink.model.files import InputFile

FORMAT = b"A"
WHOLE_FILE = 1


def read_attributes(
    file: InputFile, vendor: bytes, is_text: Callable[[int], bool]
) -> dict[int, int | bytes]:
    """Return the attributes that `vendor` defines and that cover the whole file."""
    attributes: dict[int, int | bytes] = {}
    try:
        for body in _blocks(file.attributes.removeprefix(FORMAT), 0):
            name, _, scopes = body[4:].partition(b"\0")
            for scope in _blocks(scopes, 1) if name == vendor else ():
                if scope[0] == WHOLE_FILE:
                    attributes.update(_pairs(iter(scope[5:]), is_text))
    except ValueError:
        raise error(
            "damaged-input", "damaged ELF file: its build attributes are cut short", place=str(file)
        ) from None
    return attributes


def write_attributes(vendor: bytes, attributes: dict[int, int | bytes]) -> bytes:
    pairs = b"".join(
        _unsigned(tag) + (value + b"\0" if isinstance(value, bytes) else _unsigned(value))
        for tag, value in attributes.items()
        if value
    )
    body = vendor + bytes([0, WHOLE_FILE]) + (5 + len(pairs)).to_bytes(4, "little") + pairs
    return FORMAT + (4 + len(body)).to_bytes(4, "little") + body if pairs else b""


def _blocks(data: bytes, length_at: int) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        size = int.from_bytes(data[start + length_at : start + length_at + 4], "little")
        if not length_at + 4 <= size <= len(data) - start:
            raise ValueError(size)
        yield data[start : start + size]
        start += size


def _pairs(
    data: Iterator[int], is_text: Callable[[int], bool]
) -> Iterator[tuple[int, int | bytes]]:
    while (tag := _number(data)) is not None:
        value = bytes(iter(data.__next__, 0)) if is_text(tag) else _number(data)
        if value is None:
            raise ValueError(tag)
        yield tag, value


def _number(data: Iterator[int]) -> int | None:
    number = 0
    for shift, byte in zip(range(0, 70, 7), data, strict=False):
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    return None


def _unsigned(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _unsigned(number >> 7)
    )
