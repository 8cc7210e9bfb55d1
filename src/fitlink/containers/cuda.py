"""CUDA fatbins. NVIDIA publishes no specification: this layout is inferred from CUDA 13's output.

A fatbin is a header with the size of what follows, then entries back to back. Each has a header
of its own length, and a payload that is padded to 8 bytes and may be compressed.

`--concat` compresses several payloads as one. That entry's header then holds a count, and a header
for each member, in which the field for the header's length is the offset of the member's payload.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

from fitlink.containers import device_code
from fitlink.containers.background import once
from fitlink.containers.compression import Compressed
from fitlink.containers.entry import UNKNOWN, ContainerView, Entry, wrong_code
from fitlink.elf.image import Image
from fitlink.files import split_encoding

if TYPE_CHECKING:
    from fitlink.files import Buffer

MAGIC = b"\x50\xed\x55\xba"
VERSION = 1
HEADER = Struct("<4xHHQ")
ENTRY = Struct("<HHIQIIHHIIIQ8xQ")
ENTRY_VERSION = 0x0101
ALIGNMENT = 8

PTX, CUBIN, LTO, GROUP = 1, 2, 8, 0x100
PREFIXES = {PTX: "compute", CUBIN: "sm", LTO: "lto"}
TARGET = re.compile(r"(sm|compute)_([1-9][0-9]{1,3})([af]?)")

LINUX_64 = 0x11
LZ4, ZSTD = 0x2000, 0x8000
OPAQUE = 0x10000  # LTO IR, which claims to be a zstd frame and is not one.
SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
HAS_COMPATIBILITY = 0x1000000

FIRST_WITH_COMPATIBILITY = 100
SPAN = Struct("<II")

PTX_STRING = rb'("(?:[^"\\\n]|\\.)*")'
PTX_COMMENT = re.compile(PTX_STRING + rb"|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
PTX_BLANKS = re.compile(PTX_STRING + rb"|^[ \t]+|([ \t])[ \t]*", re.MULTILINE)


class Header(NamedTuple):
    kind: int
    version: int = ENTRY_VERSION
    length: int = ENTRY.size
    stored: int = 0
    compressed: int = 0
    options_at: int = 0
    minor: int = 0
    major: int = 0
    number: int = 0
    name_at: int = 0
    name_length: int = 0
    flags: int = LINUX_64
    size: int = 0


def read(view: ContainerView) -> tuple[list[Entry], int]:
    version, offset, size = view.unpack(HEADER, 0, "the fatbin's header")
    if version != VERSION or offset < HEADER.size:
        raise view.origin.damaged(f"fatbin version {version}, header size {offset} is unknown")
    view = view.first(offset + size, "the fatbin")
    entries: list[Entry] = []
    while offset < len(view.data):
        what = f"entry {len(entries)}"
        header = Header._make(view.unpack(ENTRY, offset, f"the header of {what}"))
        if header.length < ENTRY.size or header.compressed > header.stored:
            raise view.origin.damaged(f"the sizes in the header of {what} contradict each other")
        payload = ContainerView(view.take(offset + header.length, header.stored, what), view.origin)
        whole_header = ContainerView(view.take(offset, header.length, what), view.origin)
        members = members_of(header, whole_header)
        entries += (
            read_group(header, members, payload) if members else [read_entry(header, payload)]
        )
        offset += header.length + header.stored
    return entries, offset


def method_of(header: Header) -> str | None:
    return "lz4" if header.flags & LZ4 else "zstd" if header.flags & ZSTD else None


def is_understood(header: Header) -> bool:
    """LTO IR is known by its name, though its encoding is not."""
    is_encoded = header.flags & OPAQUE or (header.compressed and not method_of(header))
    return header.kind == LTO or (header.kind in PREFIXES and not is_encoded)


def names_of(header: Header) -> tuple[str, str]:
    """An entry's target and its architecture."""
    suffix = "".join([letter for letter, flag in SUFFIX_FLAGS.items() if header.flags & flag])
    if not is_understood(header):
        return f"{UNKNOWN}-kind{header.kind}_{header.number}{suffix}", UNKNOWN
    target = f"{PREFIXES[header.kind]}_{header.number}{suffix}"
    return target, target


def read_entry(header: Header, payload: ContainerView) -> Entry:
    (target, architecture), method, origin = names_of(header), method_of(header), payload.origin
    if method is None or header.flags & OPAQUE or architecture == UNKNOWN:
        code = without_padding(header, payload.data)
        size = len(code)
        return Entry("cuda", target, architecture, size, header.stored, None, origin, lambda: code)

    def expand() -> memoryview:
        packed = Compressed(method, payload.data[: header.compressed], header.size, origin)
        return without_padding(header, memoryview(packed.expand()))

    size = max(0, header.size - (header.kind == PTX))
    return Entry("cuda", target, architecture, size, header.stored, method, origin, expand)


def members_of(group: Header, view: ContainerView) -> list[Header]:
    """The headers in the header of a concatenated entry; none unless they add up as expected."""
    if group.kind != GROUP or not method_of(group) or group.flags & OPAQUE:
        return []
    count, length = view.unpack(SPAN, group.options_at, "the count of concatenated entries")
    offset, end = group.options_at + SPAN.size, group.options_at + length
    members: list[Header] = []
    while offset + ENTRY.size <= end:
        what = f"the header of concatenated entry {len(members)}"
        member = Header(*view.unpack(ENTRY, offset, what))
        members.append(member)
        ends = [ENTRY.size, member.name_at + member.name_length + 1]
        if member.options_at:
            ends.append(sum(view.unpack(SPAN, offset + member.options_at, what)) + 1)
        offset += max(ends) + -max(ends) % ALIGNMENT
    starts = [0, *(member.length + member.stored for member in members)]
    is_contiguous = starts == [*(member.length for member in members), group.size]
    is_plain = not any(member.compressed for member in members)
    return members if (len(members), offset) == (count, end) and is_contiguous and is_plain else []


def read_group(group: Header, members: list[Header], payload: ContainerView) -> list[Entry]:
    method = method_of(group) or ""
    packed = Compressed(method, payload.data[: group.compressed], group.size, payload.origin)
    plain = once(lambda: memoryview(packed.expand()).toreadonly())

    def reader(member: Header) -> Callable[[], Buffer]:
        return lambda: without_padding(member, plain()[member.length :][: member.stored])

    return [
        Entry(
            "cuda",
            *names_of(member),
            size=member.stored,
            stored=group.stored * member.stored // (group.size or 1),
            compression=method,
            origin=payload.origin,
            read=reader(member),
        )
        for member in members
    ]


def without_padding(header: Header, code: memoryview) -> memoryview:
    """PTX is text, and the NULs that end and pad it are not part of it."""
    if header.kind == CUBIN:
        return device_code.without_padding(code, ALIGNMENT)
    if header.kind != PTX:
        return code
    tail = bytes(code[-ALIGNMENT:])
    return code[: len(code) - len(tail) + len(tail.rstrip(b"\0"))]


def write(entries: Sequence[tuple[str, Buffer]], compress: bool) -> list[Buffer]:
    """Write what `fatbinary --64` does."""
    pieces: list[Buffer] = []
    for target, code in entries:
        pieces += write_entry(target, code, compress)
    header = HEADER.pack(VERSION, HEADER.size, sum(map(len, pieces)))
    return [MAGIC, header[len(MAGIC) :], *pieces]


def write_entry(target: str, code: Buffer, compress: bool) -> list[Buffer]:
    prefix, number, suffix = TARGET.findall(target)[0]
    if prefix == "sm":
        header, extra = describe_cubin(target, int(number), code)
    else:
        code = minify(bytes(code))
        header, extra = describe_ptx(target, int(number), code)
    flags = header.flags | SUFFIX_FLAGS.get(suffix, 0)
    if compress:
        import zstandard

        size, code = len(code), zstandard.compress(code)
        header = header._replace(compressed=len(code), size=size)
        flags |= ZSTD
    extra += bytes(-len(extra) % ALIGNMENT)
    padding = bytes(-len(code) % ALIGNMENT)
    header = header._replace(
        length=ENTRY.size + len(extra),
        options_at=ENTRY.size if extra else 0,
        stored=len(code) + len(padding),
        number=int(number),
        flags=flags,
    )
    return [ENTRY.pack(*header), extra, code, padding]


def describe_cubin(target: str, number: int, code: Buffer) -> tuple[Header, bytes]:
    """Return the entry's header, and what follows it: no options, and notes on compatibility."""
    image = Image(code, f"the code for {target}")
    if device_code.format_of(image) != "cuda":
        raise wrong_code(target, "is not a cubin")
    is_specific = device_code.sm_suffix(image) == "a"
    if device_code.sm_number(image) != number or (is_specific and not target.endswith("a")):
        raise wrong_code(target, f"was compiled for {device_code.architecture_of(image)}")
    header = Header(CUBIN, major=1, minor=code[device_code.ABI_VERSION_AT])
    section = image.section(b".nv.compat")
    if number < FIRST_WITH_COMPATIBILITY or not section:
        return header, b""
    extra = SPAN.pack(ENTRY.size + SPAN.size, section.size) + b"\0" + image.contents(section)
    return header._replace(flags=LINUX_64 | HAS_COMPATIBILITY), extra


def describe_ptx(target: str, number: int, code: bytes) -> tuple[Header, bytes]:
    """Return the entry's header, and what follows it: an empty string of options for ptxas."""
    version = re.search(rb"^\.version\s(\d{1,4})\.(\d{1,4})", code, re.MULTILINE)
    built_for = re.search(rb"^\.target\s.*?sm_(\d{1,4})([af]?)", code, re.MULTILINE)
    if not version or not built_for:
        raise wrong_code(target, "is not PTX: it lacks .version or .target")
    least, variant = int(built_for[1]), built_for[2].decode()
    # Code with the suffix `a` suits only its own GPU, and with `f` the later ones of its family.
    suits = {
        "": least <= number,
        "a": least == number and target.endswith("a"),
        "f": least <= number and least // 10 == number // 10 and target.endswith(("a", "f")),
    }
    if not suits[variant]:
        raise wrong_code(target, f"needs compute_{least}{variant}")
    header = Header(PTX, major=int(version[1]), minor=int(version[2]))
    return header, SPAN.pack(ENTRY.size + SPAN.size, 0) + b"\0"


def minify(text: bytes) -> bytes:
    """Drop comments and spare blanks, as `fatbinary` does, and end the text with a NUL."""
    text = split_encoding(text)[1].rstrip(b"\0")
    return PTX_COMMENT.sub(rb"\1", PTX_BLANKS.sub(rb"\1\2", text)) + b"\0"
