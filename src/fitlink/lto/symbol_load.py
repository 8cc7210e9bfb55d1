"""The load that chooses: each bytecode file takes part as an object that has only its symbols."""

from __future__ import annotations

import os

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, Wrapper
from fitlink.lto import resolutions
from fitlink.lto.cmse import may_have_entries
from fitlink.lto.file_rules import placed_by_name
from fitlink.lto.plugins import Unit
from fitlink.model import kinds
from fitlink.model.graph import Graph
from fitlink.model.handles import SymbolHandle, find_symbol
from fitlink.model.options import Options
from fitlink.model.statements import Assignment, flatten
from fitlink.passes.inputs.load import BITCODE_MAGICS, Loader
from fitlink.passes.inputs.mapped_files import bytecode_sections, source_of
from fitlink.passes.symbols.entry import DEFAULT_ENTRY
from fitlink.passes.symbols.exports import assign_versions, decide_exports, is_exact
from fitlink.passes.symbols.linker_symbols import script_references

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.lto.host import Entry, Extent
    from fitlink.lto.plugins import Bytecode, Plugins
    from fitlink.model.files import InputFile
    from fitlink.model.statements import Expression, Script, Statement
    from fitlink.passes.inputs.mapped_files import Source
    from fitlink.plan import PlanSource

# In the order of enum ld_plugin_symbol_visibility.
VISIBILITIES = (elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_INTERNAL, elf.STV_HIDDEN)
OFFLOAD_PREFIX = b".gnu.offload_lto_"
ANY_MACHINE = Machine(0, 8)  # The resolver does not look, and LLVM's plugin does not say.


class LtoSymbolLoader(Loader):
    """`kept` has what earlier rounds missed, and for each name whether an archive must give it."""

    def __init__(self, stopped: Loader, plugins: Plugins, kept: dict[bytes, bool]) -> None:
        super().__init__(Graph(), stopped.options, stopped.outcome)
        self.share_sources(stopped)
        self.plugins, self.kept = plugins, kept
        self.chosen: list[tuple[InputFile, Source]] = []  # All the objects, in order.
        self.bytecode: dict[InputFile, Bytecode] = {}
        self.offloaded: set[InputFile] = set()  # The files with gcc's code for an accelerator.
        self.offers: dict[InputFile, Extent] = {}  # The files of both kinds, in order.
        # The bytecode whose definitions may be needed although nothing refers to them.
        self.preserved: set[InputFile] = set()
        self.paths: dict[Source, bytes] = {}
        for name in sorted(kept):
            if kept[name]:
                self.resolver.require(name)

    def _add_code(self, file: InputFile, source: Source) -> None:
        super()._add_code(file, source)
        self.chosen.append((file, source))

    def _add_bytecode(self, file: InputFile, source: Source) -> None:
        if kind := source.elf_kind():
            self._check_machine(file, source, kind[1:])
        is_bitcode = source.head(4) in BITCODE_MAGICS
        extent = self._extent(file, source)
        claimed = self.plugins.claim(file, extent, is_bitcode=is_bitcode)
        if claimed and self._is_passed_over(claimed):
            return
        sections = bytecode_sections(self.graph, source, file.label)
        if self.plugins.gcc() and any(name.startswith(OFFLOAD_PREFIX) for name in sections):
            self.offloaded.add(file)
        if claimed or file in self.offloaded:
            self.offers[file] = extent
        if not claimed:
            self._add_code(file, source)
            return
        self.resolver.add_object(file, source_of(self.graph, stand_in(claimed.entries)))
        self.chosen.append((file, source))
        self.bytecode[file] = claimed
        if may_have_entries(source.head(len(source)), is_bitcode=is_bitcode):
            self.preserved.add(file)

    def _is_passed_over(self, member: Bytecode) -> bool:
        """A common symbol takes a member from an archive only for an initial value."""
        reason = SymbolHandle(self.graph, member.file.extracted_for)
        return reason.state == kinds.COMMON and not any(
            entry[:2] == (reason.name, resolutions.DEFINED) for entry in member.entries
        )

    def _extent(self, file: InputFile, source: Source) -> Extent:
        if len(self.paths) < len(self.sources):
            self.paths = {whole: path for path, whole in self.sources.items()}
        path = self.paths.get(source, file.path)  # A thin archive's member is a whole file.
        if path in self.sources and os.path.isfile(path):
            return path, resolutions.offset_in(self.sources[path], source), len(source)
        return self.plugins.copy(source.head(len(source)))

    def units(self) -> list[Unit]:
        """The sets of files to compile together: those of each plugin, less the loners."""
        placed = placed_by_name(all_statements(self.script), self.bytecode)
        self.preserved |= placed  # The rule may be a KEEP, as for a vector table.
        loners = self._loners(placed)
        units: dict[object, Unit] = {}
        for file, extent in self.offers.items():
            claimed = self.bytecode.get(file)
            alone = claimed is not None and file in loners
            if alone and file in self.offloaded:
                message = "holds code for an accelerator, so it cannot be compiled apart"
                notes = ["compile this file without -flto"]
                raise error("lto-failed", message, place=str(file), notes=notes)
            reader = claimed.reader if claimed else self.plugins.gcc()
            assert reader
            unit = units.setdefault(file if alone else reader, Unit(reader, alone=alone))
            unit.offers[file] = extent
            unit.members += [claimed] if claimed else []
        return list(units.values())

    def _loners(self, placed: set[InputFile]) -> set[InputFile]:
        """The files to compile one by one: a script places them, or a definition is replaced.

        A compiler joins each call to a definition of that name, before --wrap or a script can come
        between them. gcc also inlines a weak function after being told that machine code beat it.
        """
        replaced = [*self.options.wrapped, *self.overridden_symbols()]
        symbols = (find_symbol(self.graph, name) for name in replaced)
        readers = {each.file: each.reader for each in self.bytecode.values()}
        loners = placed | {symbol.file for symbol in symbols if symbol and symbol.defined}
        beaten_by: dict[InputFile, set[InputFile]] = {}
        for each in self.bytecode.values():
            if not each.reader.is_llvm:
                for winner in resolutions.weak_winners(self.graph, each):
                    beaten_by.setdefault(winner, set()).add(each.file)
                    if readers.get(winner) is not each.reader:
                        loners.add(each.file)
        pending = list(loners)  # A loner is machine code to the others.
        while pending:
            losers = beaten_by.pop(pending.pop(), set())
            loners |= losers
            pending += losers
        return loners

    def decide_exports(self) -> None:
        lenient = Options()  # The real link checks what is defined, once all of it is.
        vars(lenient).update(vars(self.options), undefined_version=True)
        assign_versions(self.resolver, self.versions(), lenient)
        dynamic = self.options.position_independent or bool(self.libraries.named)
        decide_exports(self.graph, self.options, self.listed_symbols(), dynamic)

    def named_symbols(self) -> Iterator[bytes]:
        """What options, scripts and earlier rounds ask for by name."""
        options, script = self.options, self.script
        yield from [options.entry or script.entry or DEFAULT_ENTRY, options.init, options.fini]
        yield from [*options.undefined, *options.required, *script.externs, *self.kept]
        for name in options.wrapped:
            yield from [name, b"__wrap_" + name]
        for version in self.versions():
            yield from (pattern[0] for pattern in version.exported if is_exact(pattern))
        if options.plan is not None:
            yield from planned_functions(options.plan)
        statements = all_statements(script)
        yield from script_references(statements)
        for statement in flatten(statements):
            if isinstance(statement, Assignment):
                yield from names_in(statement.value)
        for region in script.regions.values():
            yield from names_in(("+", region.origin_expression, region.length_expression))

    def overridden_symbols(self) -> Iterator[bytes]:
        """What a script or --defsym defines, whether or not an object does."""
        for statement in flatten(all_statements(self.script)):
            if isinstance(statement, Assignment) and not statement.provide:
                yield statement.name


def all_statements(script: Script) -> list[Statement]:
    inserted = [each for insertion in script.insertions for each in insertion.statements]
    return [*script.statements, *inserted, *script.overwrites]


def planned_functions(plan: PlanSource | bytes) -> Iterator[bytes]:
    from fitlink.plan import load_plan

    if stack := load_plan(os.fsdecode(plan) if isinstance(plan, bytes) else plan).stack:
        tables = [stack.calls, stack.recursion, stack.frames, stack.priorities]
        for names in [stack.entries, *tables, *stack.calls.values()]:
            yield from map(os.fsencode, names)


def names_in(expression: Expression) -> Iterator[bytes]:
    """Unlike `symbols_in`, this looks inside DEFINED too."""
    if isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names_in(operand)
    elif isinstance(expression, bytes):
        yield expression


def stand_in(entries: list[Entry]) -> bytes:
    """Every copy of a COMDAT symbol is weak here, so that the first prevails."""
    wrapper = Wrapper(ANY_MACHINE, 0)
    for position, (name, kind, visibility, size, in_comdat) in enumerate(entries):
        if kind in (resolutions.UNDEFINED, resolutions.WEAK_UNDEFINED):
            section, weak = elf.SHN_UNDEF, kind == resolutions.WEAK_UNDEFINED
        elif kind == resolutions.COMMON:
            section, weak = elf.SHN_COMMON, False
        else:
            section, weak = Wrapper.BLOB, in_comdat or kind == resolutions.WEAK_DEFINED
        binding = elf.STB_WEAK if weak else elf.STB_GLOBAL
        wrapper.add_symbol(
            name, section, position, size, binding=binding, visibility=VISIBILITIES[visibility]
        )
    return wrapper.head()
