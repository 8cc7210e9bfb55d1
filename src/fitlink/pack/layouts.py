"""The layouts in which TVM has stored a table of modules, and how to write each.

Integers are little-endian and 64 bits wide. A string is its length and its bytes, and a vector its
count and its items. The blob is one string. It has no magic or version: the name of its symbol
tells the layout. Imports are two vectors, of which the first says where each module's run of
children starts in the second.

    up to 0.6    count, then (kind, payload) for each import of the library
    0.7 to 0.21  count, (kind, payload) for each module, "_import_tree", imports
    from 0.22    imports, then (kind, payload as a string) for each module

Host code is the kind "_lib", with no payload.
"""

import re
from itertools import accumulate

from fitlink.diagnostics import error
from fitlink.pack.blob import Blob
from fitlink.pack.module import HOST, Module, ModuleRow, number
from fitlink.parameters import checked

WORD_SIZE = 8
IMPORT_TREE = "_import_tree"


class BlobLayout:
    """`since` is the first release with this layout, and `register` its system-library call."""

    def __init__(self, since: tuple[int, int], symbol: str, register: str) -> None:
        self.since = since
        self.symbol = symbol
        self.register = register


FLAT = BlobLayout((0, 0), "__tvm_dev_mblob", "TVMBackendRegisterSystemLibSymbol")
TREE_LAST = BlobLayout((0, 7), FLAT.symbol, FLAT.register)
RENAMED = BlobLayout((0, 21), "__tvm_ffi_library_bin", FLAT.register)
TREE_FIRST = BlobLayout((0, 22), "__tvm_ffi__library_bin", "TVMFFIEnvModRegisterSystemLibSymbol")
NEWEST_FIRST = (TREE_FIRST, RENAMED, TREE_LAST, FLAT)


def layout_for(tvm: str | None) -> BlobLayout:
    """The layout that a release of TVM reads. `None` is the current one."""
    if tvm is None:
        return TREE_FIRST
    version = re.match(r"v?(\d{1,9})\.(\d{1,9})", tvm)
    if not version:
        raise error("bad-version", f"{tvm!r} is not a version of TVM, such as '0.19'")
    release = (int(version[1]), int(version[2]))
    return next(layout for layout in NEWEST_FIRST if layout.since <= release)


@checked
def serialize(root: Module, tvm: str | None = None) -> bytes:
    """Return the blob of a module and its imports, as that release of TVM would write it.

    blob = fitlink.pack.serialize(fitlink.load("model.so"), tvm="0.19")
    """
    return bytes(make_blob(number(root), layout_for(tvm)))


def make_blob(rows: list[ModuleRow], layout: BlobLayout) -> Blob:
    for row in rows:
        check_row(row)
    if layout is TREE_FIRST:
        body = Blob(imports(rows), *(entry(row, sized=True) for row in rows))
    elif layout is FLAT or [row.kind for row in rows] == [HOST]:
        body = flat_body(rows)
    else:
        entries = (entry(row, sized=False) for row in rows)
        body = Blob(word(len(rows) + 1), *entries, string(IMPORT_TREE), imports(rows))
    return Blob(word(body.size), body)


def check_row(row: ModuleRow) -> None:
    if row.kind in ("", IMPORT_TREE) or not row.kind.isprintable():
        raise error("bad-module", f"{row.kind!r} cannot be the kind of a module")
    for member in row.members:
        if member.is_host and member.blob.size:
            raise error(
                "bad-module", f"the module {member} is host code, so it cannot have a payload"
            )


def flat_body(rows: list[ModuleRow]) -> Blob:
    root, *devices = rows
    if root.kind != HOST or any(row.children for row in devices):
        message = "before 0.7, TVM stores only host code and the modules that it imports directly"
        raise error("bad-module", message)
    return Blob(word(len(devices)), *(entry(row, sized=False) for row in reversed(devices)))


def entry(row: ModuleRow, *, sized: bool) -> Blob:
    if row.kind == HOST:
        return Blob(string(HOST))
    payload = row.members[0].blob
    return Blob(string(row.kind), word(payload.size) if sized else b"", payload)


def imports(rows: list[ModuleRow]) -> bytes:
    starts = list(accumulate((len(row.children) for row in rows), initial=0))
    return vector(starts) + vector([child for row in rows for child in row.children])


def word(value: int) -> bytes:
    return value.to_bytes(WORD_SIZE, "little")


def string(text: str) -> bytes:
    return word(len(text.encode())) + text.encode()


def vector(items: list[int]) -> bytes:
    return b"".join(map(word, [len(items), *items]))
