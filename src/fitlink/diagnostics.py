"""Errors and warnings as data. Library code raises or collects them; only the command prints."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would take longer than a small link.
if TYPE_CHECKING:
    from collections.abc import Iterable

# The demangler recurses, and may take 400 bytes of stack for a letter. GNU ld stops at 1,024.
LONGEST_MANGLED = 8 << 10
LONGEST_DEMANGLED = 1 << 20
LONGEST_ATTEMPT = 1 << 24
SUBSTITUTION = r"(?<=S)([0-9A-Z]|[1-9][0-9A-Z])(?=_)"


class Diagnostic:
    """One problem: a stable `code`, where it is, what is wrong, and the numbers behind it.

    `notes` are further lines, such as the other party or the way out. `facts` holds the names and
    numbers in the message, for programs.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        place: str = "",
        notes: Iterable[str] = (),
        severity: str = "error",
        **facts: object,
    ) -> None:
        self.code = code
        self.message = message
        self.place = place
        self.notes = list(notes)
        self.severity = severity
        self.facts = facts

    def __str__(self) -> str:
        head = ": ".join(part for part in (self.severity, self.place, self.message) if part)
        return "\n  ".join([head, *self.notes])

    def __repr__(self) -> str:
        return f"<Diagnostic {self.code}: {self.message}>"


class LinkError(Exception):
    """The work was refused. `diagnostics` says why."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ArgumentError(LinkError, ValueError):
    """A function was given a wrong value, in one of the `arguments` that this names."""

    def __init__(self, *diagnostics: Diagnostic, arguments: Iterable[str] = ()) -> None:
        super().__init__(*diagnostics)
        self.arguments = list(arguments)

    def __str__(self) -> str:
        return f"{super().__str__()}\n  check the argument {' or '.join(self.arguments)}"


def error(
    code: str, message: str, *, place: str = "", notes: Iterable[str] = (), **facts: object
) -> LinkError:
    """Make the exception for a single problem."""
    return LinkError(Diagnostic(code, message, place=place, notes=notes, severity="error", **facts))


def foreign_input(file: object, message: str, *notes: str) -> LinkError:
    """A file that is sound, but that this link cannot use."""
    return error("foreign-input", message, place=str(file), notes=notes)


def damaged_elf(file: object, problem: str) -> LinkError:
    return error("damaged-input", f"damaged ELF file: {problem}", place=str(file))


def warning(
    code: str, message: str, *, place: str = "", notes: Iterable[str] = (), **facts: object
) -> Diagnostic:
    return Diagnostic(code, message, place=place, notes=notes, severity="warning", **facts)


def show(name: bytes) -> str:
    """Decode a name or path for display. Everywhere else they stay bytes."""
    return name.decode("utf-8", "backslashreplace")


def demangle(name: bytes) -> str:
    """Show a symbol's name as its source code spells it, unless that would be enormous."""
    text = show(name)
    if not name.startswith((b"_Z", b"_R")) or len(name) > LONGEST_MANGLED:
        return text
    mangled, at, version = text.partition("@")
    may_explode = len(mangled) << mangled.count("_") > LONGEST_ATTEMPT
    return text if may_explode and _explodes(mangled) else _demangled(mangled) + at + version


def _demangled(mangled: str) -> str:
    import pycxxfilt

    scheme = pycxxfilt.itanium_demangle if mangled[1] == "Z" else pycxxfilt.rust_demangle
    try:
        return scheme(mangled) or mangled
    except ValueError:
        return mangled


def _explodes(mangled: str) -> bool:
    """Whether substitutions make a name too long, as in `pair<T, T>` nested forty deep.

    A substitution repeats an earlier part of the name, so n uses of one make it at most n + 1 times
    as long. Where that bound is too high, it is replaced by a measurement: the name is demangled
    with all later substitutions changed to an early, short one.
    """
    if len(mangled) << mangled.count("S") <= LONGEST_ATTEMPT:
        return False
    import re

    def length_before(limit: int) -> int:
        parts = [each if int(each, 36) < limit else "0" * len(each) for each in numbers]
        pairs = zip(pieces[::2], [*parts, ""], strict=True)
        return len(_demangled("".join(text + number for text, number in pairs)))

    pieces = re.split(SUBSTITUTION, mangled)
    numbers, bound = pieces[1::2], len(mangled)
    for number in sorted(set(numbers), key=lambda each: int(each, 36)):
        growth = numbers.count(number) + 1
        if bound * growth > LONGEST_ATTEMPT:
            bound = length_before(int(number, 36))
            if bound > LONGEST_DEMANGLED:
                return True
        bound *= growth
    return False


def suggest(word: str, choices: Iterable[str]) -> list[str]:
    """Return a note that offers the nearest spelling, if there is a near one."""
    import difflib

    return [f"did you mean {near}?" for near in difflib.get_close_matches(word, list(choices), 1)]
