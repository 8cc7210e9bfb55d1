"""Measuring and hashing an input's names. That needs nothing of the link, so any thread may."""

import cython
from cython.cimports.fitlink.elf.view import ViewRef, string_in
from cython.cimports.fitlink.native.bytes import find_byte, text_length
from cython.cimports.fitlink.native.hashing import hash_bytes
from cython.cimports.fitlink.native.types import Bytes, Index, Span, u64
from cython.cimports.fitlink.passes.inputs.name_hashes import DirectoryRef, Name, NameRef, NamesRef


def measure_symbols(view: ViewRef, first: Index, names: NamesRef) -> cython.int:
    """Fill in a row for each symbol from `first` on."""
    # This comes first because it also streams into the cache what is then read at random.
    names.may_have_versions = _has_versions(view.symbol_names)
    for i in range(view.symbol_count - first):
        text = string_in(view, view.symbol_names, view.symbols[first + i].name)
        names.rows[i] = _name(text, text_length(text))
    return 0


def measure_directory(directory: DirectoryRef, names: NamesRef) -> cython.bint:
    """Fill in a row for each entry, and return whether there were names enough."""
    start, limit = directory.text.data, directory.text.data + directory.text.size
    names.may_have_versions = _has_versions(directory.text)
    for i in range(directory.count):
        end = cython.cast(Bytes, find_byte(start, 0, limit - start))
        if not end:
            return False
        names.rows[i] = _name(start, end - start)
        start = end + 1
    return True


def split_version(name: NameRef) -> Bytes:
    """Cut name@@VERSION down to the name and return the version, or else return NULL."""
    at = cython.cast(Bytes, find_byte(name.text, ord("@"), name.size))
    if not at or at[1] != ord("@"):
        return cython.cast(Bytes, cython.NULL)
    name[0] = _name(name.text, at - name.text)
    return at + 2


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _name(text: Bytes, size: u64) -> Name:
    return Name(text, size, hash_bytes(text, size))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has_versions(text: Span) -> cython.bint:
    return bool(find_byte(text.data, ord("@"), text.size) != cython.NULL)
