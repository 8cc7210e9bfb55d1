"""What RISC-V objects say of themselves, and how that is merged (the ELF psABI, "Attributes")."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error, show
from fitlink.elf import constants as elf
from fitlink.model.files import Library
from fitlink.model.handles import sections_of
from fitlink.targets.attributes import read_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph

VENDOR = b"riscv"

# e_flags
COMPRESSED, FLOAT_ABI, EMBEDDED = 0x1, 0x6, 0x8
CALLING_CONVENTION = FLOAT_ABI | EMBEDDED

# Tags
STACK_ALIGNMENT, ARCHITECTURE, ATOMIC_ABI, USE_OF_X3 = 4, 5, 14, 16
PRIVILEGED_VERSION = (8, 10, 12)
EITHER_ATOMIC_ABI = 2  # A6S, which works beside A6C or A7.
MUST_AGREE = {
    STACK_ALIGNMENT: "a stack alignment of",
    ATOMIC_ABI: "the atomic ABI",
    USE_OF_X3: "x3 as",
}
VALUE_NAMES = {
    ATOMIC_ABI: {1: "A6C", 3: "A7"},
    USE_OF_X3: {1: "the global pointer", 2: "the shadow stack pointer", 3: "a temporary"},
}

LETTER_ORDER = "iemafdqlcbkjtpvnh"
DIGITS = "0123456789"


def merge_flags(graph: Graph, objects: list[InputFile], word_size: int) -> int:
    """An object with no code, such as objcopy makes, has no calling convention to disagree on."""
    if len({file.flags & CALLING_CONVENTION for file in objects}) > 1:
        objects = [file for file in objects if _has_code(graph, file)] or objects[:1]
    libraries = [file for file in graph.files if isinstance(file, Library) and file.needed]
    for file in [*objects, *libraries] if objects else ():
        if (file.flags ^ objects[0].flags) & CALLING_CONVENTION:
            found, expected = abi_name(file.flags, word_size), abi_name(objects[0].flags, word_size)
            raise _conflict(file, f"the {found} ABI", objects[0], expected, "-mabi")
    flags = 0
    for file in objects:
        flags |= file.flags
    return flags


def _has_code(graph: Graph, file: InputFile) -> bool:
    return any(each.flags & elf.SHF_EXECINSTR and each.size for each in sections_of(graph, file))


def abi_name(flags: int, word_size: int) -> str:
    floats = ("", "f", "d", "q")[(flags & FLOAT_ABI) >> 1]
    return ("ilp32" if word_size == 4 else "lp64") + "e" * bool(flags & EMBEDDED) + floats


def _conflict(file: InputFile, found: str, other: InputFile, expected: str, fix: str) -> LinkError:
    return error(
        "foreign-input",
        f"built with {found}, but {other} has {expected}",
        place=str(file),
        notes=[f"compile both with the same {fix}"],
    )


def merge_attributes(objects: list[InputFile]) -> dict[int, int | bytes]:
    distinct = {file.attributes: file for file in reversed(objects)}.values()
    tables = [
        (file, read_attributes(file, VENDOR, lambda tag: tag % 2 == 1))
        for file in sorted(distinct, key=lambda file: file.number)
    ]
    merged: dict[int, int | bytes] = {}
    for tag in sorted({tag for _, table in tables for tag in table}):
        values = [(file, table[tag]) for file, table in tables if table.get(tag)]
        if tag == ARCHITECTURE and values:
            merged[tag] = _merge_architectures(values)
        elif tag in MUST_AGREE and values:
            merged[tag] = _agree(tag, values)
        elif len({value for _, value in values}) == 1:
            merged[tag] = values[0][1]
    # As with a tag that we do not know, nothing is said where the objects differ.
    versions = {tuple(table.get(tag, 0) for tag in PRIVILEGED_VERSION) for _, table in tables}
    if len(versions - {(0, 0, 0)}) > 1:
        return {tag: value for tag, value in merged.items() if tag not in PRIVILEGED_VERSION}
    return merged


def _agree(tag: int, values: list[tuple[InputFile, int | bytes]]) -> int | bytes:
    if tag == ATOMIC_ABI:
        values = [pair for pair in values if pair[1] != EITHER_ATOMIC_ABI] or values
    first, expected = values[0]
    names: dict[object, str] = dict(VALUE_NAMES.get(tag, {}).items())
    for file, value in values:
        if value != expected:
            found = f"{MUST_AGREE[tag]} {names.get(value, repr(value))}"
            raise _conflict(file, found, first, names.get(expected, repr(expected)), "options")
    return expected


def _merge_architectures(values: list[tuple[InputFile, int | bytes]]) -> bytes:
    """Every extension that any object uses, at its highest version, in the ISA manual's order."""
    versions: dict[str, tuple[int, int]] = {}
    for file, value in values:
        text = show(value).lower() if isinstance(value, bytes) else ""
        if text[:4] not in ("rv32", "rv64") or not text.replace("_", "").isalnum():
            message = f"damaged ELF file: {text[:80]!r} is not a RISC-V architecture"
            raise error("damaged-input", message, place=str(file))
        for name, version in _extensions(text[4:]):
            versions[name] = max(version, versions.get(name, version))
    if "i" in versions:
        versions.pop("e", None)
    names = sorted(versions, key=_rank)
    parts = [
        name + ("{}p{}".format(*versions[name]) if any(versions[name]) else "") for name in names
    ]
    return (text[:4] + "_".join(parts)).encode()


def _extensions(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Split a string such as i2p1_mac_zve32x1p0. Only single letters may be run together."""
    for word in text.split("_"):
        start = 0
        while start < len(word):
            end = len(word) if word[start] in "zsx" else _end_of_version(word, start + 1)
            yield _split_version(word[start:end])
            start = end


def _end_of_version(word: str, position: int) -> int:
    while position < len(word) and (
        word[position] in DIGITS
        or (word[position] == "p" and word[position - 1 : position + 2 : 2].isdigit())
    ):
        position += 1
    return position


def _split_version(word: str) -> tuple[str, tuple[int, int]]:
    name = word.rstrip(DIGITS)
    major, minor = word[len(name) :], ""
    if major and name.endswith("p") and name[-2:-1].isdigit():
        dotted, name = name[:-1], name[:-1].rstrip(DIGITS)
        major, minor = dotted[len(name) :], major
    return name, (int(major[:9] or 0), int(minor[:9] or 0))


def _rank(name: str) -> tuple[int, int, str]:
    """Single letters; then z, by its second letter; then s; then x."""
    family = "zsx".find(name[:1]) + 1 if len(name) > 1 else 0
    letter = name[family : family + 1] if family < 2 else "i"
    return family, LETTER_ORDER.find(letter) % (len(LETTER_ORDER) + 1), name
