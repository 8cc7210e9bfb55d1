"""Clang's offload bundles, which HIP uses.

A plain bundle is a magic, a table of (offset, size, id) and the payloads. It records no total
size, so it ends where its last payload does. A compressed bundle is a header and then one whole
plain bundle, compressed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

from fitlink.containers.background import Background, once
from fitlink.containers.compression import Compressed
from fitlink.containers.entry import ContainerView, Entry, Origin, printable
from fitlink.diagnostics import error

if TYPE_CHECKING:
    from fitlink.files import Buffer

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
HEADER = Struct("<24xQ")
ROW = Struct("<QQQ")
MOST_ENTRIES = 1 << 16
LONGEST_ID = 4096

COMPRESSED_MAGIC = b"CCOB"
COMPRESSED_HEADER = Struct("<4xHH")
# By version: the total size (not in version 1), the plain size and the hash.
COMPRESSED_FIELDS = {1: Struct("<IQ"), 2: Struct("<IIQ"), 3: Struct("<QQQ")}
METHODS = ("zlib", "zstd")
ZSTD_LEVEL = 3
TABLE_STEP = 4096

HOST_ID = "host-x86_64-unknown-linux-gnu-"
GPU_PREFIX = "hipv4-amdgcn-amd-amdhsa--"
PROCESSOR = re.compile(r"gfx[0-9a-z-]+(:\w+[+-])*", re.ASCII)
# kind-arch-vendor-os-environment-target. Older compilers left out the empty environment.
ID = re.compile(r"(\w+)-([\w.]+)-([\w.]*)-([\w.]*)(?:-(?!gfx|sm_)([\w.]*))?(?:-([\w.:+-]*))?", re.A)


class BundleRow(NamedTuple):
    id: str
    offset: int
    size: int


def architecture_of(target: str) -> str:
    parts = ID.fullmatch(target)
    if not parts:
        return target
    return "host" if parts[1] == "host" else parts[6] or parts[2]


def read_table(
    take: Callable[[int, int, str], Buffer], origin: Origin
) -> tuple[list[BundleRow], int]:
    """Return a plain bundle's rows and its size, given a way to get at its first bytes."""
    header = take(0, HEADER.size, "the bundle's header")
    if header[: len(MAGIC)] != MAGIC:
        raise origin.damaged("what it holds is not a bundle")
    [count] = HEADER.unpack(header)
    if count > MOST_ENTRIES:
        raise origin.damaged(f"it claims {count} entries; the limit is {MOST_ENTRIES}")
    rows, end = [], HEADER.size
    for index in range(count):
        offset, size, length = ROW.unpack(take(end, ROW.size, f"row {index} of the table"))
        if not 0 < length <= LONGEST_ID:
            raise origin.damaged(f"entry {index} claims an id of {length} bytes")
        name = take(end + ROW.size, length, f"the id of entry {index}")
        rows.append(BundleRow(printable(name), offset, size))
        end += ROW.size + length
    for row in sorted(rows, key=lambda row: (row.offset, row.size)):
        if row.size and row.offset < end:
            raise origin.damaged(f"{row.id} starts at byte {row.offset}, inside what precedes it")
        end = max(end, row.offset + row.size)
    return rows, end


def make_entry(target: str, data: memoryview, origin: Origin) -> Entry:
    size = len(data)
    return Entry("hip", target, architecture_of(target), size, size, None, origin, lambda: data)


def read_plain(view: ContainerView) -> tuple[list[Entry], int]:
    rows, end = read_table(view.take, view.origin)
    return [
        make_entry(row.id, view.take(row.offset, row.size, row.id), view.origin) for row in rows
    ], end


def read_compressed(view: ContainerView) -> tuple[list[Entry], int]:
    """Only the table is decompressed here. The rest waits until an entry is read."""
    bundle, checksum, total = read_compressed_header(view)
    rows, end = read_table(DecompressedPrefix(bundle).take, view.origin)
    if end != bundle.size:
        raise view.origin.damaged(f"it declares {bundle.size} bytes, but its table spans {end}")
    plain = once(partial(expand_bundle, bundle, checksum))

    def payload(row: BundleRow) -> memoryview:
        return plain()[row.offset : row.offset + row.size]

    code = sum(row.size for row in rows) or 1
    return [
        Entry(
            format="hip",
            target=row.id,
            architecture=architecture_of(row.id),
            size=row.size,
            stored=total * row.size // code,
            compression=bundle.method,
            origin=view.origin,
            read=partial(payload, row),
        )
        for row in rows
    ], total


def read_compressed_header(view: ContainerView) -> tuple[Compressed, int, int]:
    """Return the compressed bundle, its hash, and its total size with the header."""
    what = "the compressed bundle's header"
    version, method = view.unpack(COMPRESSED_HEADER, 0, what)
    if version not in COMPRESSED_FIELDS or method >= len(METHODS):
        raise view.origin.damaged(f"compression version {version}, method {method} is unknown")
    fields = COMPRESSED_FIELDS[version]
    *totals, size, checksum = view.unpack(fields, COMPRESSED_HEADER.size, what)
    start = COMPRESSED_HEADER.size + fields.size
    bundle = Compressed(METHODS[method], view.data[start:], size, view.origin)
    total = totals[0] if totals else start + bundle.length()
    if total <= start:
        raise view.origin.damaged(f"its total size, {total}, leaves no room for data")
    data = view.take(start, total - start, "the compressed bundle")
    return bundle._replace(data=data), checksum, total


class DecompressedPrefix:
    """The start of a compressed bundle, decompressed as far as it has been read."""

    def __init__(self, bundle: Compressed) -> None:
        self.pieces = bundle.pieces(TABLE_STEP)
        self.origin = bundle.origin
        self.data = bytearray()

    def take(self, offset: int, size: int, what: str) -> bytearray:
        while len(self.data) < offset + size:
            piece = next(self.pieces, None)
            if piece is None:
                raise self.origin.damaged(f"{what} runs past the end of the bundle")
            self.data += piece
        return self.data[offset : offset + size]


def expand_bundle(bundle: Compressed, checksum: int) -> memoryview:
    import hashlib

    # Clang's zstd frames have no checksum, so nothing else would notice a changed byte.
    md5 = hashlib.md5(usedforsecurity=False)
    plain = bundle.expand(md5.update if checksum else None)
    if checksum and checksum != _truncated(md5.digest()):
        raise bundle.origin.damaged("its contents do not match the hash in its header")
    return memoryview(plain).toreadonly()


def hash_of(plain: Buffer) -> int:
    import hashlib

    return _truncated(hashlib.md5(plain, usedforsecurity=False).digest())


def _truncated(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little")


def full_id(target: str) -> str:
    """Spell a target as the bundler stores it: with all six fields, even if some are empty."""
    if target == "host":
        return HOST_ID
    if PROCESSOR.fullmatch(target):
        return GPU_PREFIX + target
    parts = ID.fullmatch(target)
    if not parts or len(target) >= LONGEST_ID:
        note = f"give a processor (gfx90a:xnack+, sm_90, compute_90) or an id ({GPU_PREFIX}gfx90a)"
        raise error("bad-target", f"{target!r} is not a GPU target", notes=[note])
    return "-".join(parts.groups(""))


def write_plain(entries: Sequence[tuple[str, Buffer]], alignment: int) -> list[Buffer]:
    table = bytearray(MAGIC + len(entries).to_bytes(8, "little"))
    end = HEADER.size + sum(ROW.size + len(target) for target, _ in entries)
    pieces: list[Buffer] = [table]
    for target, code in entries:
        padding = -end % alignment
        table += ROW.pack(end + padding, len(code), len(target)) + target.encode()
        pieces += [bytes(padding), code]
        end += padding + len(code)
    return pieces


def zstd_frame(plain: bytes) -> bytes:
    """Long-distance matching finds what the architectures have in common."""
    import zstandard

    parameters = zstandard.ZstdCompressionParameters(
        compression_level=ZSTD_LEVEL, enable_ldm=True, write_content_size=True
    )
    return zstandard.ZstdCompressor(compression_params=parameters).compress(plain)


def write_compressed(plain: Sequence[Buffer]) -> list[Buffer]:
    """Version 3 with zstd."""
    data = b"".join(plain)
    checksum = Background(partial(hash_of, data), len(data))
    frame = zstd_frame(data)
    version = max(COMPRESSED_FIELDS)
    fields = COMPRESSED_FIELDS[version]
    total = COMPRESSED_HEADER.size + fields.size + len(frame)
    header = COMPRESSED_HEADER.pack(version, METHODS.index("zstd"))[len(COMPRESSED_MAGIC) :]
    return [COMPRESSED_MAGIC, header, fields.pack(total, len(data), checksum.result()), frame]
