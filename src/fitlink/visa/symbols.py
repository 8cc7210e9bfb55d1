"""The inputs of a link as symbols, and the global names by which files find each other's.

Functions and variables are two name spaces. What is wrong with the inputs whether or not a kernel
reaches it (a duplicate, a variable of two types, a mix of versions or styles) is refused here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from fitlink.diagnostics import Diagnostic, LinkError, demangle, error, show, suggest, warning
from fitlink.visa.model import Function, Kernel, Linkage, Object, Variable

MOST_ERRORS = 20

Entry = TypeVar("Entry", bound=Kernel | Function | Variable, covariant=True)


@dataclass(slots=True, eq=False)
class VisaSymbol(Generic[Entry]):
    """An entry in one input's tables."""

    entry: Entry
    file: VisaFile

    @property
    def kind(self) -> str:
        return type(self.entry).__name__.lower()

    @property
    def name(self) -> str:
        return demangle(self.entry.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name} in {self.file.name}"


class VisaFile:
    def __init__(self, name: str, contents: Object) -> None:
        self.name = name
        self.contents = contents
        self.kernels = [VisaSymbol(entry, self) for entry in contents.kernels]
        self.variables = [VisaSymbol(entry, self) for entry in contents.variables]
        self.functions = [VisaSymbol(entry, self) for entry in contents.functions]
        self.functions_by_name = {f.entry.name: f for f in reversed(self.functions) if f.entry.body}
        self.is_index_style = contents.is_index_style()
        self.has_relocations = contents.has_relocations()
        # A link leaves no entry that another file could see or would have to supply.
        self.is_linked = all(
            is_definition(symbol) and symbol.entry.linkage != Linkage.GLOBAL
            for symbol in self.table_entries()
        )

    def table_entries(self) -> list[VisaSymbol[Function | Variable]]:
        return [*self.functions, *self.variables]


def is_definition(symbol: VisaSymbol[Function | Variable]) -> bool:
    """A function with a body is defined whatever its linkage: many producers leave that 0."""
    if isinstance(symbol.entry, Function):
        return symbol.entry.body is not None
    return symbol.entry.linkage != Linkage.EXTERN


class LinkInputs:
    """All the inputs of a link."""

    def __init__(self, files: Sequence[VisaFile]) -> None:
        self.files = files
        self.version = files[0].contents.version
        self.is_index_style = any(file.is_index_style for file in files)
        self.warnings: list[Diagnostic] = []
        self._check_alike()
        clashes: list[tuple[VisaSymbol[Any], VisaSymbol[Any]]] = []
        self.functions = _by_name(
            (
                symbol
                for file in files
                for symbol in file.functions
                if symbol.entry.linkage == Linkage.GLOBAL or not self.is_index_style
            ),
            clashes,
        )
        variables = [symbol for file in files for symbol in file.variables]
        self.variables = _by_name(
            (symbol for symbol in variables if symbol.entry.linkage == Linkage.GLOBAL), clashes
        )
        refuse(_duplicate(*clash) for clash in clashes)
        refuse(self._compare_declarations(variables))

    def choose_kernels(self, names: Sequence[bytes]) -> list[VisaSymbol[Kernel]]:
        """The kernels of these names, or all if there are no names, in input order."""
        kernels = [symbol for file in self.files for symbol in file.kernels]
        wanted = dict.fromkeys(names)
        clashes: list[tuple[VisaSymbol[Any], VisaSymbol[Any]]] = []
        chosen = _by_name((k for k in kernels if not wanted or k.entry.name in wanted), clashes)
        refuse(self._missing_kernel(name, kernels) for name in wanted if name not in chosen)
        refuse(_duplicate(*clash) for clash in clashes)
        if not chosen:
            raise error("visa-no-kernel", f"there is no kernel in {self._file_names()}")
        return list(chosen.values())

    def _file_names(self) -> str:
        return ", ".join(file.name for file in self.files)

    def _missing_kernel(self, name: bytes, kernels: list[VisaSymbol[Kernel]]) -> Diagnostic:
        missing = demangle(name)
        notes = suggest(missing, (show(kernel.entry.name) for kernel in kernels))
        notes += [f"there is {show(k.entry.name)}, in {k.file.name}" for k in kernels]
        message = f"there is no kernel {missing} in {self._file_names()}"
        return Diagnostic("visa-no-kernel", message, notes=notes, symbol=missing)

    def _check_alike(self) -> None:
        first = self.files[0]
        for file in self.files:
            if file.contents.version != self.version:
                raise error(
                    "visa-mixed-versions",
                    f"{file.name} is vISA {file.contents.version},"
                    f" but {first.name} is vISA {self.version}",
                    notes=["field widths and instructions differ, so all inputs need one version"],
                    files=[first.name, file.name],
                )
            if self.is_index_style and file.functions and not file.is_index_style:
                raise self.mixed_styles(file.functions[0])

    def mixed_styles(self, by_name: VisaSymbol[Any]) -> LinkError:
        by_index = next(file for file in self.files if file.is_index_style)
        return error(
            "visa-mixed-styles",
            f"{by_name} is for calls by name, but {by_index.name} is for calls by table position",
            notes=["compile all inputs with one compiler"],
            symbol=by_name.name,
            files=[by_name.file.name, by_index.name],
        )

    def _compare_declarations(self, variables: list[VisaSymbol[Variable]]) -> Iterator[Diagnostic]:
        known = dict(self.variables)
        for symbol in variables:
            if symbol.entry.linkage != Linkage.EXTERN:
                continue
            first = known.setdefault(symbol.entry.name, symbol)
            one, other = first.entry, symbol.entry
            if (one.type, one.elements) != (other.type, other.elements):
                yield _about_pair(
                    "visa-variable-mismatch",
                    f"variable {symbol.name} is {one.type}[{one.elements}] in {first.file.name},"
                    f" but {other.type}[{other.elements}] in {symbol.file.name}",
                    first,
                    symbol,
                )
            elif is_definition(first) and other.alignment > one.alignment:
                message = (
                    f"{symbol} asks for an alignment of {other.alignment},"
                    f" but its definition in {first.file.name} has {one.alignment}"
                )
                notes = [f"it is aligned to {other.alignment} in the output"]
                self.warnings.append(
                    warning("visa-alignment", message, notes=notes, symbol=symbol.name)
                )
                first.entry = replace(one, properties=other.properties)


def refuse(problems: Iterable[Diagnostic]) -> None:
    """Raise the first few problems, if there are any."""
    first = list(islice(problems, MOST_ERRORS + 1))
    if len(first) > MOST_ERRORS:
        first[-1] = Diagnostic("too-many-errors", f"stopped after {MOST_ERRORS} errors")
    if first:
        raise LinkError(*first)


def _by_name(
    symbols: Iterable[VisaSymbol[Entry]], clashes: list[tuple[VisaSymbol[Any], VisaSymbol[Any]]]
) -> dict[bytes, VisaSymbol[Entry]]:
    table: dict[bytes, VisaSymbol[Entry]] = {}
    for symbol in symbols:
        first = table.setdefault(symbol.entry.name, symbol)
        if first is not symbol:
            clashes.append((first, symbol))
    return table


def _duplicate(first: VisaSymbol[Any], second: VisaSymbol[Any]) -> Diagnostic:
    message = (
        f"duplicate {first.kind} {first.name}: defined in {first.file.name} and {second.file.name}"
    )
    return _about_pair("duplicate-symbol", message, first, second)


def _about_pair(
    code: str, message: str, first: VisaSymbol[Any], second: VisaSymbol[Any]
) -> Diagnostic:
    return Diagnostic(code, message, symbol=first.name, files=[first.file.name, second.file.name])
