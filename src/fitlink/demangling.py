"""Spelling a C++ or Rust symbol as its source code does. A map does so for every global symbol."""

import cython
from pycxxfilt import itanium_demangle, rust_demangle

# The demangler recurses, and may take 400 bytes of stack for a letter. GNU ld stops at 1,024.
LONGEST_MANGLED = cython.declare(cython.Py_ssize_t, 8 << 10)
LONGEST_DEMANGLED = cython.declare(cython.Py_ssize_t, 1 << 20)
LONGEST_ATTEMPT = cython.declare(cython.Py_ssize_t, 1 << 24)


def demangled(name: bytes) -> bytes:
    """A name stays as it is if it is not mangled, or if its spelling would be enormous."""
    if not name.startswith((b"_Z", b"_R")) or len(name) > LONGEST_MANGLED:
        return name
    if b"@" in name:
        mangled, at, version = name.partition(b"@")
        return demangled(mangled) + at + version
    return name if _explodes(name) else _demangled(name)


@cython.cfunc
def _demangled(name: bytes) -> bytes:
    scheme = itanium_demangle if name.startswith(b"_Z") else rust_demangle
    try:
        spelling: str | None = scheme(name.decode())
    except ValueError:
        return name
    return spelling.encode() if spelling else name


@cython.cfunc
def _explodes(name: bytes) -> cython.bint:
    """Whether substitutions make a name too long, as in `pair<T, T>` nested forty deep.

    A substitution repeats an earlier part of the name, so n uses of one make it at most n + 1 times
    as long. Where that bound is too high, it is replaced by a measurement: the name is demangled
    with all later substitutions changed to an early, short one.
    """
    letters: cython.p_char = name
    bound: cython.Py_ssize_t = len(name)
    for i in range(len(name)):
        if bound <= LONGEST_ATTEMPT and _digits_after(letters + i):
            bound *= 2
    if bound <= LONGEST_ATTEMPT:
        return False

    uses: dict[int, list[tuple[int, int]]] = {}  # Where each number's digits start and end.
    for i in range(len(name)):
        if digits := _digits_after(letters + i):
            start, end = i + 1, i + 1 + digits
            uses.setdefault(int(name[start:end], 36), []).append((start, end))
    bound = len(name)
    for number in sorted(uses):
        growth: cython.Py_ssize_t = len(uses[number]) + 1
        if bound * growth > LONGEST_ATTEMPT:
            bound = len(_demangled(_shortened(name, uses, number)))
            if bound > LONGEST_DEMANGLED:
                return True
        bound *= growth
    return False


@cython.cfunc
def _shortened(name: bytes, uses: dict[int, list[tuple[int, int]]], first: int) -> bytes:
    copy = bytearray(name)
    for number, places in uses.items():
        if number >= first:
            for start, end in places:
                copy[start:end] = b"0" * (end - start)
    return bytes(copy)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _digits_after(text: cython.p_char) -> cython.int:
    """How many digits a substitution has, such as S1_ or S2A_, or 0 if none starts here."""
    if text[0] != ord("S") or not _is_digit(text[1]):
        return 0
    if text[2] == ord("_"):
        return 1
    return 2 if text[1] != ord("0") and _is_digit(text[2]) and text[3] == ord("_") else 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_digit(letter: cython.int) -> cython.bint:
    return ord("0") <= letter <= ord("9") or ord("A") <= letter <= ord("Z")
