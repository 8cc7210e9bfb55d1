"""The link: read, choose kernels, walk from them, renumber, and write.

Bodies move unchanged. Only the header is new: its tables hold what was reached, and each unit's
relocations point into them.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from fitlink.diagnostics import Diagnostic, error, show, warning
from fitlink.parameters import Buffer
from fitlink.visa.model import Function, Kernel, Linkage, Object, Relocations
from fitlink.visa.reach import Reachability
from fitlink.visa.reader import read
from fitlink.visa.references import Reference, Unit
from fitlink.visa.symbols import LinkInputs, VisaFile, VisaSymbol, is_definition
from fitlink.visa.writer import write

# The format holds more than Intel's run-time compiler is specified to load.
_MOST_KERNELS = 512
_MOST_BINARIES = 4
_LONGEST_KERNEL_NAME = 255


class Linked:
    """A finished link: the output's bytes, the warnings, and why each symbol is there."""

    def __init__(self, image: bytes, warnings: list[Diagnostic], reach: Reachability) -> None:
        self.image = image
        self.warnings = warnings
        self._reach = reach

    def __repr__(self) -> str:
        return f"<Linked: {len(self.image)} bytes of vISA, {len(self.warnings)} warnings>"

    def why_live(self, pattern: str) -> str:
        """Say why each definition whose name is `pattern`, or matches it as a glob, was kept."""
        explanations = [
            self._explain(symbol)
            for file in self._reach.program.files
            for symbol in (*file.kernels, *filter(is_definition, file.table_entries()))
            if any(
                name == pattern or fnmatchcase(name, pattern)
                for name in (show(symbol.entry.name), symbol.name)
            )
        ]
        return "\n".join(explanations) or f"no kernel, function or variable matches {pattern}"

    def _explain(self, symbol: VisaSymbol[Any]) -> str:
        origin = self._reach.origins.get(symbol)
        if not origin:
            cause = (
                "it was not chosen" if symbol.kind == "kernel" else "no chosen kernel reaches it"
            )
            return f"{symbol} is dropped: {cause}"
        cause = "is a chosen kernel" if origin.root.kind == "kernel" else "has the Extern attribute"
        if origin.root is symbol:
            return f"{symbol} is kept: it {cause}"
        *steps, last = self._reach.chain(symbol)
        return "\n  ".join([f"{symbol} is kept", *steps, f"{last}, which {cause}"])


def link(inputs: Iterable[tuple[str, Buffer]], kernels: Iterable[str | bytes] = ()) -> Linked:
    """Link the named kernels, or all of them, from objects given as (display name, bytes).

    image = visa.link([("main.isa", main_bytes), ("lib.isa", lib_bytes)], ["main_k"]).image
    """
    files = [VisaFile(name, read(name, data)) for name, data in inputs]
    if not files:
        raise error("no-input", "no input files")
    names = [kernels] if isinstance(kernels, str | bytes) else kernels
    program = LinkInputs(files)
    chosen = program.choose_kernels([os.fsencode(name) for name in names])
    reach = Reachability(program, chosen)
    stale = _stale_kernels(chosen, reach)
    output = _renumber(program, chosen, reach, stale)
    warnings = [
        *program.warnings,
        *reach.doubtful_calls(),
        *(_dropped_binaries(kernel, callee) for kernel, callee in stale.items()),
        *_past_run_time_limits(output),
    ]
    return Linked(write(output), warnings, reach)


def _renumber(
    program: LinkInputs,
    chosen: Sequence[VisaSymbol[Kernel]],
    reach: Reachability,
    stale: Container[Unit],
) -> Object:
    functions, variables = reach.functions, reach.variables
    only = program.files[0]
    is_whole = (len(functions), len(variables)) == (len(only.functions), len(only.variables))
    if len(program.files) == 1 and only.is_linked and is_whole:
        # A linked file has no externs, so a second walk would number it in another order.
        functions, variables = only.functions, only.variables
    numbers: dict[VisaSymbol[Any], int] = {
        symbol: number for number, symbol in enumerate(functions)
    }
    numbers.update((symbol, number) for number, symbol in enumerate(variables))

    def table(uses: Iterable[Reference[Any]]) -> Relocations:
        return tuple([(r.symbolic, numbers[r.target]) for r in uses if r.symbolic is not None])

    def relocations(unit: Unit) -> tuple[Relocations, Relocations]:
        return table(reach.references[unit].variables), table(reach.references[unit].functions)

    linkage = Linkage.STATIC if program.is_index_style else Linkage.EXTERN
    output = Object(
        program.version,
        [
            Kernel(
                k.entry.name, k.entry.body, *relocations(k), () if k in stale else k.entry.binaries
            )
            for k in chosen
        ],
        [replace(symbol.entry, linkage=linkage) for symbol in variables],
        [Function(f.entry.name, linkage, f.entry.body, *relocations(f)) for f in functions],
    )
    if not any(unit.entry.variables or unit.entry.functions for unit in reach.references):
        _drop_implied_relocations(output)
    return output


def _drop_implied_relocations(output: Object) -> None:
    """A program that came without relocations leaves without them, unless something moved."""
    tables = [table for unit in output.units() for table in (unit.variables, unit.functions)]
    if all(symbolic == resolved for table in tables for symbolic, resolved in table):
        for unit in output.units():
            unit.variables = unit.functions = ()


def _stale_kernels(chosen: Sequence[VisaSymbol[Kernel]], reach: Reachability) -> dict[Unit, Unit]:
    """The kernels whose GEN binaries cannot hold all their callees, each with one that is missing.

    A binary was compiled from its own file. The search goes backwards from each call that leaves
    a file, so that it is made once for all kernels.
    """
    compiled = [kernel for kernel in chosen if kernel.entry.binaries]
    if not compiled:
        return {}
    callers: defaultdict[Unit, list[Unit]] = defaultdict(list)
    foreign_callee: dict[Unit, Unit] = {}
    for unit, found in reach.references.items():
        for callee in (reference.target for reference in found.functions):
            if callee.file is unit.file:
                callers[callee].append(unit)
            else:
                foreign_callee.setdefault(unit, callee)
    pending = list(foreign_callee)
    while pending:
        unit = pending.pop()
        for caller in callers[unit]:
            if caller not in foreign_callee:
                foreign_callee[caller] = foreign_callee[unit]
                pending.append(caller)
    return {kernel: foreign_callee[kernel] for kernel in compiled if kernel in foreign_callee}


def _dropped_binaries(kernel: Unit, callee: Unit) -> Diagnostic:
    """Warn that a kernel loses its GEN binaries, or refuse if they are its only code."""
    cause = f"the GEN binaries of {kernel} were compiled without {callee}"
    if kernel.entry.body and kernel.entry.body.code_at is None:
        message = f"{cause}, and the kernel is stripped, so it cannot be compiled again"
        raise error("visa-stale-binary", message, symbol=kernel.name)
    return warning("visa-stale-binary", f"{cause}, so they are dropped", symbol=kernel.name)


def _past_run_time_limits(output: Object) -> Iterator[Diagnostic]:
    amounts = [("the number of kernels", len(output.kernels), _MOST_KERNELS)]
    for kernel in output.kernels:
        name = show(kernel.name)
        amounts += [
            (f"the number of GEN binaries of {name}", len(kernel.binaries), _MOST_BINARIES),
            (f"the length of the name of {name}", len(kernel.name), _LONGEST_KERNEL_NAME),
        ]
    for what, value, limit in amounts:
        if value > limit:
            message = f"{what} is {value}, but Intel's run time loads at most {limit}"
            yield warning("visa-run-time-limit", message, value=value, limit=limit)
