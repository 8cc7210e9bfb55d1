"""Finding what the chosen kernels reach, and recording how each was reached.

The order of discovery is the numbering of the output, and it is the one Intel's linker uses:
breadth first, finishing what a file reaches directly before crossing to another by an extern.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fitlink.diagnostics import Diagnostic, demangle
from fitlink.visa.model import Acyclic, Function, Kernel, Variable
from fitlink.visa.references import Reference, References, Unit, find_references, named_callees
from fitlink.visa.symbols import LinkInputs, VisaFile, VisaSymbol, is_definition, refuse

_LONGEST_CHAIN = 100


class _Origin(Acyclic):
    """How a symbol was first reached."""

    referrer: Unit | None
    root: Unit
    depth: int


class Reachability:
    """The walk. Afterwards `references` holds each reached unit's, resolved to definitions."""

    def __init__(self, program: LinkInputs, kernels: Sequence[VisaSymbol[Kernel]]) -> None:
        self.program = program
        self.functions: list[VisaSymbol[Function]] = []
        self.variables: list[VisaSymbol[Variable]] = []
        self.references: dict[Unit, References] = {}
        self.origins: dict[VisaSymbol[Any], _Origin] = {}
        self._local: deque[Unit] = deque()
        self._extern: dict[VisaFile, list[Unit]] = {}
        self._extern_order: deque[VisaFile] = deque()
        self._undefined: dict[tuple[str, bytes], tuple[VisaSymbol[Any], Unit]] = {}
        for kernel in kernels:
            self._walk_from(kernel)
        self._walk_from_entry_points()
        refuse(self._undefined_error(*use) for use in self._undefined.values())

    def chain(self, symbol: VisaSymbol[Any]) -> list[str]:
        """A line for each reference, from a reached symbol back to its kernel or entry point."""
        lines: list[str] = []
        origin = self.origins[symbol]
        while origin.referrer and len(lines) < _LONGEST_CHAIN:
            lines.append(f"referenced by {origin.referrer}")
            origin = self.origins[origin.referrer]
        if origin.depth:
            lines.append(f"reached in {origin.depth} more steps from {origin.root}")
        return lines

    def doubtful_calls(self) -> Iterator[Diagnostic]:
        """Warn of names that seem to be called and are not defined. Nothing can prove it."""
        if self.program.is_index_style:
            return
        known = set(self.program.functions)
        for unit in self.references:
            for name in named_callees(unit):
                if name not in known:
                    known.add(name)
                    yield Diagnostic(
                        "undefined-symbol",
                        f"undefined function {demangle(name)}, which {unit} appears to call",
                        notes=self.chain(unit),
                        severity="warning",
                        symbol=demangle(name),
                        files=[unit.file.name],
                    )

    def _walk_from_entry_points(self) -> None:
        for function in (function for file in self.program.files for function in file.functions):
            body = function.entry.body
            if function not in self.origins and body and body.has_flag(b"Extern"):
                self.functions.append(function)
                self._walk_from(function)

    def _walk_from(self, root: Unit) -> None:
        self.origins[root] = _Origin(None, root, 0)
        self._local.append(root)
        while True:
            while self._local:
                self._scan(self._local.popleft())
            if not self._extern_order:
                return
            for unit in self._extern.pop(self._extern_order.popleft()):
                self._scan(unit)

    def _scan(self, unit: Unit) -> None:
        found = self.references[unit] = find_references(self.program, unit)
        here = self.origins[unit]
        origin = _Origin(unit, here.root, here.depth + 1)
        for reference in found.functions:
            declared = reference.target
            if self._follow(reference, self.program.functions, unit, origin):
                self.functions.append(reference.target)
                self._enqueue(reference.target, through_extern=reference.target is not declared)
        for use in found.variables:
            if self._follow(use, self.program.variables, unit, origin):
                self.variables.append(use.target)

    def _follow(
        self,
        reference: Reference[Any],
        shared: Mapping[bytes, VisaSymbol[Any]],
        unit: Unit,
        origin: _Origin,
    ) -> bool:
        """Point a reference at its definition, and say whether it is the first to reach that."""
        symbol = reference.target
        if not is_definition(symbol):
            name = symbol.entry.name
            if name not in shared:
                self._undefined.setdefault((symbol.kind, name), (symbol, unit))
                return False
            symbol = reference.target = shared[name]
        if symbol in self.origins:
            return False
        self.origins[symbol] = origin
        return True

    def _enqueue(self, function: Unit, *, through_extern: bool) -> None:
        if not through_extern:
            self._local.append(function)
        elif function.file in self._extern:
            self._extern[function.file].append(function)
        else:
            self._extern[function.file] = [function]
            self._extern_order.append(function.file)

    def _undefined_error(self, declared: VisaSymbol[Any], unit: Unit) -> Diagnostic:
        hidden = [
            f"{other} is not global"
            for file in self.program.files
            for other in file.table_entries()
            if (other.kind, other.entry.name) == (declared.kind, declared.entry.name)
            and is_definition(other)
        ]
        return Diagnostic(
            "undefined-symbol",
            f"undefined {declared.kind} {declared.name}",
            notes=[f"referenced by {unit}", *self.chain(unit), *hidden[:1]],
            symbol=declared.name,
            files=[unit.file.name],
        )
