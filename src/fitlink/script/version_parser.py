"""Reading version scripts and dynamic lists."""

import cython
from cython.cimports.fitlink.model.statements import Version
from cython.cimports.fitlink.script.scanner import Scanner

from fitlink.diagnostics import show
from fitlink.script.scanner import VERSIONED


def read_versions(scanner: Scanner) -> list[Version]:
    """Read nodes up to the end of the file, or to the brace that closes a VERSION command."""
    versions = []
    while not scanner.at_end() and not scanner.sees(b"}"):
        place = scanner.place()
        version = Version(b"" if scanner.sees(b"{") else scanner.word(VERSIONED), place)
        scanner.expect(b"{")
        _read_patterns(scanner, version)
        while not scanner.accept(b";"):
            version.parents.append(scanner.word(VERSIONED, "';'"))
        versions.append(version)
    return versions


def read_version_file(text: bytes, path: bytes) -> list[Version]:
    scanner = Scanner(text, show(path))
    versions = read_versions(scanner)
    if not scanner.at_end():
        raise scanner.unexpected("a version")
    return versions


@cython.cfunc
def _read_patterns(scanner: Scanner, version: Version) -> None:
    patterns = version.exported
    while not scanner.accept(b"}"):
        if _accept_label(scanner, b"global"):
            patterns = version.exported
        elif _accept_label(scanner, b"local"):
            patterns = version.local
        elif language := _accept_extern(scanner):
            while not scanner.accept(b"}"):
                patterns.append(_read_pattern(scanner, demangled=language == b"C++"))
            scanner.accept(b";")
        else:
            patterns.append(_read_pattern(scanner, demangled=False))


@cython.cfunc
def _read_pattern(scanner: Scanner, demangled: bool) -> tuple[bytes, bool, bool]:
    quoted = scanner.sees(b'"')
    start = scanner.mark()
    glob = scanner.word(VERSIONED, "a symbol")
    if not (quoted or demangled) and b"[" in glob and b"]" not in glob:
        raise scanner.error_at(start, f"the [ in the pattern {show(glob)} is never closed")
    if not scanner.sees(b"}"):
        scanner.expect(b";")
    return glob, bool(quoted), demangled


@cython.cfunc
def _accept_label(scanner: Scanner, label: bytes) -> cython.bint:
    start = scanner.mark()
    if scanner.accept(label) and not scanner.sees(b"::") and scanner.accept(b":"):
        return True
    scanner.rewind(start)
    return False


@cython.cfunc
def _accept_extern(scanner: Scanner) -> bytes | None:
    start = scanner.mark()
    if not (scanner.accept_word(b"extern", VERSIONED) and scanner.sees(b'"')):
        scanner.rewind(start)
        return None
    language = scanner.word(VERSIONED).upper()
    if language not in (b"C", b"C++"):
        raise scanner.error_at(start, f"unknown language {show(language)}")
    scanner.expect(b"{")
    return language
