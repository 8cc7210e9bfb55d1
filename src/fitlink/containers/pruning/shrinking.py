"""Rebuilding one container from the entries that are kept. Their bytes do not change."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from itertools import compress

from fitlink.containers import cuda, hip
from fitlink.containers.entry import ContainerView
from fitlink.containers.pruning.pieces import Piece, Zeros, chunks, length

LARGEST_ALIGNMENT = 4096


def alignment_of(offset: int, largest: int) -> int:
    """The largest power of two, up to a limit, that divides an offset."""
    bits = offset | largest
    return bits & -bits


def fatbin_units(view: ContainerView) -> Iterator[tuple[range, slice]]:
    """The bytes of each unit of a fatbin, and which entries it holds: several if concatenated."""
    _, offset, size = view.unpack(cuda.HEADER, 0, "the fatbin's header")
    end, index = offset + size, 0
    while offset < end:
        header = cuda.Header(*view.unpack(cuda.ENTRY, offset, "the header of an entry"))
        whole = ContainerView(view.take(offset, header.length, "an entry"), view.origin)
        count = len(cuda.members_of(header, whole)) or 1
        unit = range(offset, offset + header.length + header.stored)
        yield unit, slice(index, index + count)
        offset, index = unit.stop, index + count


def whole_units(view: ContainerView, keeps: Sequence[bool]) -> list[bool]:
    """Entries that are compressed as one stay together."""
    return [any(keeps[held]) for _, held in fatbin_units(view) for _ in keeps[held]]


def shrink_fatbin(view: ContainerView, keeps: Sequence[bool]) -> list[Piece]:
    _, first, _ = view.unpack(cuda.HEADER, 0, "the fatbin's header")
    kept = [unit for unit, held in fatbin_units(view) if any(keeps[held])]
    head = cuda.MAGIC + cuda.HEADER.pack(cuda.VERSION, first, length(kept))[len(cuda.MAGIC) :]
    return [head, range(len(head), first), *kept]


def shrink_bundle(view: ContainerView, keeps: Sequence[bool]) -> list[Piece]:
    """Each payload is as well aligned as all of them were."""
    rows, _ = hip.read_table(view.take, view.origin)
    alignment = min(alignment_of(row.offset, LARGEST_ALIGNMENT) for row in rows)
    names, at = [], hip.HEADER.size
    for _ in rows:  # The rows' own ids are escaped for display.
        size = view.unpack(hip.ROW, at, "a row of the table")[2]
        names.append(bytes(view.take(at + hip.ROW.size, size, "an id")))
        at += hip.ROW.size + size
    kept = list(compress(zip(names, rows, strict=True), keeps))
    table = [hip.MAGIC, len(kept).to_bytes(8, "little")]
    end = hip.HEADER.size + sum(hip.ROW.size + len(name) for name, _ in kept)
    payloads: list[Piece] = []
    for name, row in kept:
        padding = -end % alignment
        table += [hip.ROW.pack(end + padding, row.size, len(name)), name]
        payloads += [Zeros(padding), range(row.offset, row.offset + row.size)]
        end += padding + row.size
    return [b"".join(table), *payloads]


def shrink_compressed_bundle(view: ContainerView, keeps: Sequence[bool]) -> list[Piece]:
    """The version and the method stay, since the runtime at hand may read no others."""
    bundle, checksum, _ = hip.read_compressed_header(view)
    whole = hip.expand_bundle(bundle, checksum)
    plain = b"".join(chunks(whole, shrink_bundle(ContainerView(whole, view.origin), keeps)))
    packed = zlib.compress(plain) if bundle.method == "zlib" else hip.zstd_frame(plain)
    version, _ = view.unpack(hip.COMPRESSED_HEADER, 0, "the compressed bundle's header")
    fields = hip.COMPRESSED_FIELDS[version]
    total = hip.COMPRESSED_HEADER.size + fields.size + len(packed)
    values = [total] * (version > 1) + [len(plain), hip.hash_of(plain)]
    return [range(hip.COMPRESSED_HEADER.size), fields.pack(*values), packed]


SHRINKERS = {
    cuda.MAGIC: shrink_fatbin,
    hip.MAGIC: shrink_bundle,
    hip.COMPRESSED_MAGIC: shrink_compressed_bundle,
}
