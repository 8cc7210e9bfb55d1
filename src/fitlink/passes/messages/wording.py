"""Putting the problems of symbols and relocations into words."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, demangle, show, warning
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import (
    SectionHandle,
    SymbolHandle,
    find_symbol,
    global_names,
    global_symbol,
)
from fitlink.passes.inputs.archives import SLIM_MARKER
from fitlink.passes.inputs.shared_libraries import defining_library
from fitlink.passes.messages.source_lines import Locator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import TypeVar

    from fitlink.model.files import Library
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.targets.base import Target
    from fitlink.targets.relocate import Problem

    Item = TypeVar("Item")

MOST_REFERENCES = 3
MOST_SUGGESTIONS = 5
LONGEST_RESPELLED = 300
NEAR_ENOUGH = 0.8

# For each problem of a relocation: its code, its message and the way out.
WORDING = {
    kinds.DISCARDED_TARGET: (
        "discarded-section",
        "{name} is in a section that was discarded",
        "a /DISCARD/ rule took it, or another file's copy of its COMDAT group won",
    ),
    kinds.UNKNOWN_TYPE: ("unsupported", "relocation {kind} is not supported here", ""),
    kinds.OUTSIDE_SECTION: (
        "damaged-input",
        "damaged ELF file: a relocation {kind} lies outside its section",
        "",
    ),
    kinds.OUT_OF_RANGE: (
        "out-of-range",
        "{kind} against {name} is out of range: {value} is not in [{least}, {greatest}]",
        "",
    ),
    kinds.MISALIGNED: (
        "misaligned",
        "{kind} against {name} is misaligned: {value} is not a multiple of {multiple}",
        "",
    ),
    kinds.NOT_POSITION_INDEPENDENT: (
        "not-pic",
        "{kind} against {name} cannot be used in {made}",
        "recompile with {pic}",
    ),
    kinds.TEXT_RELOCATION: (
        "text-relocation",
        "{kind} against {name} makes the loader write to a read-only section",
        "recompile with {pic}, or link with -z notext",
    ),
    kinds.TLS_MISMATCH: (
        "tls-mismatch",
        "{kind} against {name}: one is thread-local and the other is not",
        "",
    ),
    kinds.CANNOT_COPY: (
        "cannot-copy",
        "{kind} needs {name} to have an address in the executable, but {obstacle}",
        "recompile with -fPIC",
    ),
    kinds.UNEXPECTED_CODE: (
        "unexpected-code",
        "{kind} against {name} is not in instructions that this processor's ABI allows",
        "",
    ),
}


class Explainer:
    def __init__(self, graph: Graph, options: Options, target: Target) -> None:
        self.graph = graph
        self.options = options
        self.table = target.relocations
        self.wording = {**WORDING, **target.problems}
        self.suggestions = 0
        self.locator = Locator(target.relocator)

    def name(self, symbol: SymbolHandle) -> str:
        return (demangle if self.options.demangle else show)(symbol.name) or "an unnamed symbol"

    def where(self, number: int, offset: int, *, in_function: bool = True) -> str:
        """Such as: main.o, in function main, at main.c:12"""
        section = SectionHandle(self.graph, number)
        owner = self.locator.enclosing_symbol(section, offset) if in_function else None
        place = f"in {self.name(owner)}" if owner else f"in {show(section.name)}+{offset:#x}"
        line = self.locator.source_line(section, offset)
        return ", ".join([str(section.file), place, *([f"at {line}"] if line else [])])

    def limited(
        self, items: Sequence[Item], explain: Callable[[Item], Diagnostic]
    ) -> list[Diagnostic]:
        limit = self.options.error_limit or len(items)
        diagnostics = [explain(item) for item in items[:limit]]
        if len(items) > limit:
            note = f"{len(items) - limit} more like this; --error-limit=0 shows them all"
            diagnostics[-1].notes.append(note)
        return diagnostics

    def definitions(
        self, duplicates: list[tuple[int, int, int, int]], clashes: list[tuple[int, int, int]]
    ) -> Iterator[Diagnostic]:
        yield from self.limited(duplicates, self.duplicate)
        yield from map(self.common_clash, clashes)

    def libraries(
        self,
        oversized: Sequence[SymbolHandle],
        mismatches: Sequence[tuple[Library, SymbolHandle]],
        missing: Sequence[tuple[bytes, Library]],
        unmet: Sequence[tuple[Library, SymbolHandle, bytes]],
    ) -> Iterator[Diagnostic]:
        yield from map(self.oversized_common, oversized)
        yield from self.limited(mismatches, self.tls_mismatch)
        yield from (self.missing_library(*each) for each in missing)
        yield from self.limited(unmet, self.unmet_need)

    def relocations(self, problems: list[Problem]) -> Iterator[Diagnostic]:
        """One diagnostic for each symbol that has a kind of problem, however often it has it."""
        by_kind: dict[int, dict[object, list[Problem]]] = {}
        for problem in sorted(problems, key=lambda each: (each.section, each.offset, each.kind)):
            keys = {kinds.UNKNOWN_TYPE: problem.type, kinds.TEXT_RELOCATION: 0}
            key = keys.get(problem.kind, problem.symbol)
            by_kind.setdefault(problem.kind, {}).setdefault(key, []).append(problem)
        for kind, groups in by_kind.items():
            explain = self._undefined if kind == kinds.UNDEFINED_SYMBOL else self._relocation
            yield from self.limited(list(groups.values()), explain)

    def _undefined(self, problems: list[Problem]) -> Diagnostic:
        symbol = SymbolHandle(self.graph, problems[0].symbol)
        shown = problems[:MOST_REFERENCES]
        places = dict.fromkeys(self.where(each.section, each.offset) for each in shown)
        notes = [f"referenced by {place}" for place in places]
        if len(problems) > len(shown):
            notes.append(f"referenced {len(problems) - len(shown)} more times")
        notes += self._advice(symbol)
        lenient = self.options.warn_unresolved and not symbol.visibility  # No library can help.
        adjective = "hidden " if symbol.visibility else ""
        files = (str(SectionHandle(self.graph, each.section).file) for each in problems)
        return Diagnostic(
            "undefined-symbol",
            f"undefined {adjective}symbol: {self.name(symbol)}",
            notes=notes,
            severity="warning" if lenient else "error",
            symbol=show(symbol.name),
            files=list(dict.fromkeys(files)),
        )

    def _advice(self, symbol: SymbolHandle) -> Iterator[str]:
        if symbol.flags & kinds.LIBRARY_DEFINES and not symbol.visibility:
            library = defining_library(self.graph, symbol.id)
            if library and not library.needed:
                yield f"{library} defines it, but only another library names that; link it too"
                return
        if symbol.flags & kinds.MULTIPLY_DEFINED:
            yield "its only definition is in a COMDAT group that lost to another of its name"
        if symbol.name.startswith(b"_ZTV"):
            yield "a class's vtable is emitted with its first virtual function that is not inline"
        if self.graph.lookup(SLIM_MARKER):  # All that a plain `ar` sees in gcc's bytecode.
            yield "an archive of LTO bytecode was indexed without the plugin; run gcc-ranlib on it"
        self.suggestions += 1
        near = self._nearest(symbol.name) if self.suggestions <= MOST_SUGGESTIONS else None
        if near is not None:
            other = global_symbol(self.graph, near)
            home = f", defined in {other.file}" if other.state > kinds.UNDEFINED else ""
            yield f"did you mean {self.name(other)}{home}?"
            if near.startswith(b"_Z") != symbol.name.startswith(b"_Z"):
                yield 'one is C and the other C++; declare it extern "C"'

    def _nearest(self, name: bytes) -> bytes | None:
        plain = demangle(name).partition("(")[0].encode()
        other = find_symbol(self.graph, plain)
        if plain != name and other and other.state > kinds.UNDEFINED:
            return plain
        mangled = b"_Z%d%s" % (len(plain), plain)
        for overload in global_names(self.graph, len(mangled), len(mangled) + 200):
            if overload.startswith(mangled) and overload != name:
                return overload
        return self._respelled(name) if len(name) < LONGEST_RESPELLED else None

    def _respelled(self, name: bytes) -> bytes | None:
        lower = name.lower()
        similar = {
            each.lower(): each
            for each in global_names(self.graph, max(len(name) - 3, 0), len(name) + 3)
            if each != name and (each[:4].lower() == lower[:4] or each[-2:].lower() == lower[-2:])
        }
        from difflib import get_close_matches

        matches = get_close_matches(lower, similar, 1, NEAR_ENOUGH)
        return similar[matches[0]] if matches else None

    def _relocation(self, problems: list[Problem]) -> Diagnostic:
        problem = problems[0]
        symbol = SymbolHandle(self.graph, problem.symbol)
        kind, name = self.table.name(problem.type), self.name(symbol)
        least, greatest, multiple = self.table.limits(problem.applied_type)
        code, text, advice = self.wording[problem.kind]
        words = {"kind": kind, "name": name, "value": problem.value, "multiple": multiple}
        words |= {"least": least, "greatest": greatest, "obstacle": self._obstacle(symbol)}
        words["pic"] = "-fPIC" if self.options.shared else "-fPIE"
        words["made"] = "a shared library" if self.options.shared else "this executable"
        text, advice = text.format(**words), advice.format(**words)
        notes = []
        if symbol.state > kinds.UNDEFINED and symbol.file.number:
            notes.append(f"{name} is defined in {symbol.file}")
        notes += [f"and {len(problems) - 1} more like it"] if len(problems) > 1 else []
        lenient = problem.kind == kinds.TEXT_RELOCATION and self.options.text_relocations is None
        return Diagnostic(
            code,
            text,
            place=self.where(problem.section, problem.offset),
            notes=[*notes, *filter(None, [advice])],
            severity="warning" if lenient else "error",
            symbol=show(symbol.name),
            type=kind,
            value=problem.value,
            limits=(least, greatest),
        )

    def _obstacle(self, symbol: SymbolHandle) -> str:
        """Why a library's symbol cannot move to the executable."""
        if symbol.type != elf.STT_FUNC and not self.options.copy_relocations:
            return "-z nocopyreloc forbids a copy"
        if symbol.type != elf.STT_FUNC and not symbol.size:
            return "its library gives it no size, so it cannot be copied"
        return "it is protected, so its library would go on using its own"

    def duplicate(self, duplicate: tuple[int, int, int, int]) -> Diagnostic:
        number, file, section, value = duplicate
        symbol = SymbolHandle(self.graph, number)
        files = [str(symbol.file), str(self.graph.files[file])]
        places = [(symbol.section.id, symbol.value), (section, value)]
        notes = [
            "defined in "
            + (self.where(*place, in_function=False) if place[0] >= kinds.FIRST_SECTION else name)
            for name, place in zip(files, places, strict=True)
        ]
        message = f"duplicate symbol: {self.name(symbol)}"
        name = show(symbol.name)
        return Diagnostic("duplicate-symbol", message, notes=notes, symbol=name, files=files)

    def common_clash(self, clash: tuple[int, int, int]) -> Diagnostic:
        name = self.name(SymbolHandle(self.graph, clash[0]))
        message = f"multiple common symbols or definitions of {name}"
        notes = [f"one is in {self.graph.files[file]}" for file in clash[1:]]
        return warning("common-symbol", message, notes=notes)

    def missing_library(self, name: bytes, user: Library) -> Diagnostic:
        message = f"cannot find {show(name)}, which this library needs"
        notes = ["-rpath-link adds a folder to search; a file with no section table is passed over"]
        return warning("library-not-found", message, place=str(user), notes=notes)

    def tls_mismatch(self, use: tuple[Library, SymbolHandle]) -> Diagnostic:
        library, symbol = use
        message = (
            f"this library uses {self.name(symbol)}, and {symbol.file} defines it: "
            "one is thread-local and the other is not"
        )
        return Diagnostic("tls-mismatch", message, place=str(library), symbol=show(symbol.name))

    def oversized_common(self, symbol: SymbolHandle) -> Diagnostic:
        message = (
            f"the common symbol {self.name(symbol)} has {symbol.size} bytes, "
            "but this library defines a smaller variable of that name"
        )
        return Diagnostic(
            "common-symbol", message, place=str(symbol.file), symbol=show(symbol.name)
        )

    def unmet_need(self, need: tuple[Library, SymbolHandle, bytes]) -> Diagnostic:
        library, symbol, version = need
        suffix = f"@{show(version)}" if version else ""
        advice = (
            [f"{symbol.file} defines it, but hides it"] if symbol.defined else self._advice(symbol)
        )
        return Diagnostic(
            "undefined-symbol",
            f"undefined symbol: {self.name(symbol)}{suffix}",
            notes=[f"referenced by {library}", *advice],
            severity="warning" if self.options.warn_unresolved else "error",
            symbol=show(symbol.name),
            files=[str(library)],
        )
