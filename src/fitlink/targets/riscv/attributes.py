"""What RISC-V objects say of themselves, and how that is merged (the ELF psABI, "Attributes")."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, damaged_elf, foreign_input, show
from fitlink.model.files import Library
from fitlink.targets.attributes import NUMBER, TEXT, check_known, distinct, read_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.files import InputFile
    from fitlink.targets.attributes import Known
    from fitlink.targets.base import Target

VENDOR = b"riscv"

# e_flags
COMPRESSED, FLOAT_ABI, EMBEDDED, TOTAL_STORE_ORDER = 0x1, 0x6, 0x8, 0x10
CALLING_CONVENTION = FLOAT_ABI | EMBEDDED

# Tags
STACK_ALIGNMENT, ARCHITECTURE, UNALIGNED_ACCESS, ATOMIC_ABI, USE_OF_X3 = 4, 5, 6, 14, 16
PRIVILEGED_VERSION = (8, 10, 12)
# Every tag that the ABI defines, with its values.
KNOWN: Known = {
    **dict.fromkeys((STACK_ALIGNMENT, ARCHITECTURE, *PRIVILEGED_VERSION)),
    UNALIGNED_ACCESS: range(2),
    ATOMIC_ABI: range(4),
    USE_OF_X3: range(2048),
}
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

# Extensions that give the same encodings different meanings: no core has one of each side. C holds
# Zcd if there is D, and on RV32 it holds Zcf if there is F.
CONFLICTS = (
    ("f d q zfh zfhmin zfa zve32f", "zfinx zdinx zhinx zhinxmin"),
    ("zcd c+d", "zce zcmp zcmt xqccmp xqciac xqcicm"),
    ("zcf c+f", "zclsd"),
    ("zcmp", "xqccmp"),
    ("d zcb", "xwchc"),
    ("v zve32x", "xtheadvector"),
)

LETTER_ORDER = "iemafdqlcbkjtpvnh"
DIGITS = "0123456789"


def merge_flags(target: Target, objects: list[InputFile]) -> int:
    """An object with no code, such as objcopy makes, has no calling convention to disagree on."""
    graph, word_size = target.graph, target.word_size
    if len({file.flags & CALLING_CONVENTION for file in objects}) > 1:
        objects = [file for file in objects if target.has_code(file)] or objects[:1]
    libraries = [file for file in graph.files if isinstance(file, Library) and file.needed]
    if not objects:
        return 0
    for file in [*objects, *libraries]:
        if (file.flags ^ objects[0].flags) & CALLING_CONVENTION:
            found, expected = abi_name(file.flags, word_size), abi_name(objects[0].flags, word_size)
            raise _conflict(file, f"the {found} ABI", objects[0], expected, "-mabi")
    flags = 0
    for file in objects:
        flags |= file.flags
    return flags


def abi_name(flags: int, word_size: int) -> str:
    floats = ("", "f", "d", "q")[(flags & FLOAT_ABI) >> 1]
    return ("ilp32" if word_size == 4 else "lp64") + "e" * bool(flags & EMBEDDED) + floats


def _conflict(file: InputFile, found: str, other: InputFile, expected: str, fix: str) -> LinkError:
    message = f"built with {found}, but {other} has {expected}"
    return foreign_input(file, message, f"compile both with the same {fix}")


def merge_attributes(objects: list[InputFile], word_size: int) -> dict[int, int | bytes]:
    tables = [(file, _read(file)) for file in distinct(objects)]
    merged: dict[int, int | bytes] = {}
    for tag in sorted({tag for _, table in tables for tag in table}):
        values = [(file, table[tag]) for file, table in tables if table.get(tag)]
        if tag == ARCHITECTURE and values:
            merged[tag] = _merge_architectures(values, f"rv{8 * word_size}")
        elif tag in MUST_AGREE and values:
            merged[tag] = _agree(tag, values)
        elif len({value for _, value in values}) == 1:
            merged[tag] = values[0][1]
    # These tags are deprecated and libraries differ in them, so a difference only leaves them out.
    versions = {tuple(table.get(tag, 0) for tag in PRIVILEGED_VERSION) for _, table in tables}
    if len(versions - {(0, 0, 0)}) > 1:
        return {tag: value for tag, value in merged.items() if tag not in PRIVILEGED_VERSION}
    return merged


def form_of(tag: int) -> int:
    return TEXT if tag % 2 else NUMBER


def _read(file: InputFile) -> dict[int, int | bytes]:
    table = read_attributes(file, VENDOR, form_of)
    return check_known(file, table, KNOWN)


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


def _merge_architectures(values: list[tuple[InputFile, int | bytes]], base: str) -> bytes:
    """Every extension that any object uses, at its highest version, in the ISA manual's order."""
    versions: dict[str, tuple[int, int]] = {}
    users: dict[str, InputFile] = {}
    for file, value in values:
        text = show(value).lower() if isinstance(value, bytes) else ""
        if text[:4] not in ("rv32", "rv64") or not text.replace("_", "").isalnum():
            raise damaged_elf(file, f"{text[:80]!r} is not a RISC-V architecture")
        if text[:4] != base:
            raise foreign_input(
                file, f"its code is for {text[:4]}, but its ELF class is that of {base}"
            )
        for name, version in extensions_in(text[4:]):
            users.setdefault(name, file)
            versions[name] = max(version, versions.get(name, version))
    _refuse_conflicts(users)
    if "i" in versions:
        versions.pop("e", None)
    names = sorted(versions, key=_rank)
    parts = [
        name + ("{}p{}".format(*versions[name]) if any(versions[name]) else "") for name in names
    ]
    return (base + "_".join(parts)).encode()


def _refuse_conflicts(users: dict[str, InputFile]) -> None:
    """`users` has the first object to use each extension."""

    def used(side: str) -> str:
        sets = (each.split("+") for each in side.split())
        found = next((names for names in sets if all(name in users for name in names)), [])
        return " with ".join(f"{name} (in {users[name]})" for name in found)

    for left, right in CONFLICTS:
        if (one := used(left)) and (other := used(right)):
            message = f"no core has both of the extensions {one} and {other}"
            raise foreign_input("", message, "compile all objects with the same -march")


def extensions_in(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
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
