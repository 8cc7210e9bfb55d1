"""Errors and warnings as data. Library code raises or collects them; only the command prints."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would take longer than a small link.
if TYPE_CHECKING:
    from collections.abc import Iterable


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
    if not name.startswith((b"_Z", b"_R")):
        return show(name)
    import fitlink.demangling

    return show(fitlink.demangling.demangled(name))


def suggest(word: str, choices: Iterable[str]) -> list[str]:
    """Return a note that offers the nearest spelling, if there is a near one."""
    import difflib

    return [f"did you mean {near}?" for near in difflib.get_close_matches(word, list(choices), 1)]
