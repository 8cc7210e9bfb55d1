"""Measuring and hashing an input's names. That needs nothing of the link, so any thread may."""

import cython
from cython.cimports.fitlink.elf.view import ViewRef, string_in
from cython.cimports.fitlink.native.bytes import find_byte, text_length
from cython.cimports.fitlink.native.hashing import hash_bytes
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, i64, u64
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    DirectoryRef,
    Name,
    NameRef,
    has_versions,
)


def measure_symbols(
    arena: Arena, view: ViewRef, ids: Indices, names: NameRef, cuts_versions: cython.bint
) -> i64:
    """Fill in a row for each global symbol that has no id yet, and return how many there are."""
    count: Index = 0
    for i in range(view.first_global, view.symbol_count):
        if not ids[i]:
            text = string_in(view, view.symbol_names, view.symbols[i].name)
            names[count] = _name(text, text_length(text))
            count += 1
    if cuts_versions:
        _cut_default_versions(arena, names, count)
    return count


def measure_some(
    arena: Arena, view: ViewRef, indexes: Indices, count: Index, names: NameRef
) -> cython.int:
    for i in range(count):
        text = string_in(view, view.symbol_names, view.symbols[indexes[i]].name)
        names[i] = _name(text, text_length(text))
    return _cut_default_versions(arena, names, count)


def measure_directory(arena: Arena, directory: DirectoryRef, names: NameRef) -> cython.int:
    """Fill in a row for each entry, and return whether there were names enough."""
    start, limit = directory.text.data, directory.text.data + directory.text.size
    may_have_versions = has_versions(directory.text)
    for i in range(directory.count):
        end = cython.cast(Bytes, find_byte(start, 0, limit - start))
        if not end:
            return False
        names[i] = _name(start, end - start)
        start = end + 1
    if may_have_versions:
        _cut_default_versions(arena, names, directory.count)
    return True


@cython.cfunc
@cython.nogil
def _cut_default_versions(arena: Arena, names: NameRef, count: Index) -> cython.int:
    """name@@VERSION goes under the plain name."""
    for i in range(count):
        text = names[i].text
        at = cython.cast(Bytes, find_byte(text, ord("@"), names[i].size))
        if at and at[1] == ord("@"):
            names[i] = _name(arena.copy(text, at - text), at - text)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _name(text: Bytes, size: u64) -> Name:
    return Name(text, size, hash_bytes(text, size))
