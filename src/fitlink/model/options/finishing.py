"""Reading the options that finish a firmware image: checksums, further formats and UF2's family."""

from __future__ import annotations

ALGORITHMS = ("crc16-ccitt", "crc16-xmodem", "crc32", "crc32-mpeg2", "crc32-stm32", "sha256")
FORMATS = ("elf", "binary", "ihex", "srec", "uf2")
SUFFIXES = {
    b"elf": "elf", b"bin": "binary", b"hex": "ihex", b"srec": "srec", b"s19": "srec", b"uf2": "uf2"
}  # fmt: skip
# The registry is utils/uf2families.json in the format's repository. Others are given by number.
UF2_FAMILIES = {
    "nrf52": 0x1B57745F,
    "nrf52833": 0x621E937A,
    "nrf52840": 0xADA52840,
    "rp2040": 0xE48BFF56,
    "rp2350_arm_ns": 0xE48BFF5B,
    "rp2350_arm_s": 0xE48BFF59,
    "rp2350_riscv": 0xE48BFF5A,
    "samd21": 0x68ED2B88,
    "samd51": 0x55114460,
    "stm32f4": 0x57755A57,
}


class Place:
    """An address, written as a number, a symbol, or SYMBOL+NUMBER."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.symbol, plus, offset = text.partition(b"+")
        if text[:1].isdigit():
            self.symbol, offset = b"", text
        elif not self.symbol:
            raise ValueError("expected a number, a symbol or SYMBOL+NUMBER")
        self.offset = _number(offset, 64) if offset or plus else 0


class Checksum:
    """With no range, it covers the whole image."""

    def __init__(self, place: Place, algorithm: str, start: Place | None, end: Place | None):
        if not place.symbol:
            raise ValueError("a checksum is stored at a symbol, and not at a number")
        if algorithm not in ALGORITHMS:
            raise ValueError(f"expected an algorithm: {', '.join(ALGORITHMS)}")
        self.place, self.algorithm, self.start, self.end = place, algorithm, start, end

    def symbols(self) -> list[bytes]:
        places = filter(None, [self.place, self.start, self.end])
        return [place.symbol for place in places if place.symbol]


def read_checksum(text: bytes) -> Checksum:
    fields = text.split(b":")
    if len(fields) not in (2, 4):
        raise ValueError("expected SYMBOL:ALGORITHM or SYMBOL:ALGORITHM:START:END")
    place, algorithm, start, end = [*fields, b"", b""][:4]
    limits = (Place(each) if each else None for each in (start, end))
    return Checksum(Place(place), algorithm.decode(errors="replace").lower(), *limits)


def read_gap_fill(text: bytes) -> int:
    return _number(text, 8)


def read_extra_output(text: bytes) -> tuple[str, bytes]:
    prefix, _, path = text.partition(b":")
    form: str | None = prefix.decode(errors="replace")
    if form not in FORMATS or not path:
        form, path = SUFFIXES.get(text.rpartition(b".")[2].lower()), text
    if form is None:
        raise ValueError(f"the suffix names no format; write FORMAT:FILE with {', '.join(FORMATS)}")
    return form, path


def read_uf2_family(text: bytes) -> int:
    name = text.decode(errors="replace").lower().replace("-", "_")
    if name not in UF2_FAMILIES and not name[:1].isdigit():
        raise ValueError(f"expected a number or one of {', '.join(UF2_FAMILIES)}")
    return UF2_FAMILIES.get(name) or _number(text, 32)


def _number(text: bytes, bits: int) -> int:
    try:
        number = int(text, 0)
    except ValueError:
        number = -1
    if not 0 <= number < 1 << bits:
        raise ValueError(f"expected a number of at most {bits} bits, such as 255 or 0xFF")
    return number
