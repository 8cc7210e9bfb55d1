"""The load that chooses: each bytecode file takes part as an object that has only its symbols."""

from __future__ import annotations

import os

from fitlink.diagnostics import foreign_input
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, Wrapper
from fitlink.lto import resolutions
from fitlink.lto.entry_functions import may_have_entries
from fitlink.model import kinds
from fitlink.model.files import InputFile
from fitlink.model.graph import Graph
from fitlink.model.handles import SymbolHandle
from fitlink.passes.inputs.load import BITCODE_MAGICS, Loader, LoadHooks, only_bytecode
from fitlink.passes.inputs.mapped_files import bytecode_sections, source_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.lto.host import Entry, Extent
    from fitlink.lto.plugins import Bytecode, Plugins
    from fitlink.passes.inputs.mapped_files import Source

# In the order of enum ld_plugin_symbol_visibility.
VISIBILITIES = (elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_INTERNAL, elf.STV_HIDDEN)
OFFLOAD_PREFIX = b".gnu.offload_lto_"
FAT_BITCODE = b".llvm.lto"
ANY_MACHINE = Machine(0, 8)  # The resolver does not look, and LLVM's plugin does not say.


class SymbolLoad(LoadHooks):
    """`kept` has what earlier rounds missed, and for each name whether an archive must give it."""

    sees_bytecode = True

    def __init__(self, plugins: Plugins, kept: dict[bytes, bool]) -> None:
        self.plugins, self.kept = plugins, kept
        self.chosen: list[tuple[InputFile, Source]] = []  # All the objects, in order.
        self.claimed: dict[InputFile, Bytecode] = {}
        self.offloaded: set[InputFile] = set()  # The files with gcc's code for an accelerator.
        self.offers: dict[InputFile, Extent] = {}  # The files of both kinds, in order.
        # The bytecode whose definitions may be needed although nothing refers to them.
        self.preserved: set[InputFile] = set()
        self.optional: dict[bytes, tuple[Bytecode, Extent]] = {}  # What followed --start-lib.
        self.paths: dict[Source, bytes] = {}

    def begin(self, loader: Loader) -> None:
        for name in sorted(self.kept):
            if self.kept[name]:
                loader.resolver.require(name)

    def code(self, loader: Loader, file: InputFile, source: Source) -> None:
        loader.add_code(file, source)
        self.chosen.append((file, source))

    def symbols(self, loader: Loader, path: bytes, source: Source) -> Source:
        file, is_bitcode = InputFile(path), source.head(4) in BITCODE_MAGICS
        if not (is_bitcode or source.elf_kind()):
            raise foreign_input(file, "not an ELF object, an archive or a linker script")
        if path not in self.optional:
            extent = self._extent(loader.finder.sources, file, source)
            if not (claimed := self.plugins.claim(file, extent, is_bitcode=is_bitcode)):
                raise only_bytecode(file)
            self.optional[path] = claimed, extent
        return source_of(loader.graph, stand_in(self.optional[path][0].entries))

    def bytecode(self, loader: Loader, file: InputFile, source: Source) -> None:
        loader.check_machine(file, source)
        is_bitcode = source.head(4) in BITCODE_MAGICS
        sections = bytecode_sections(loader.graph, source, file.label)
        if FAT_BITCODE in sections and loader.options.fat_lto is False:
            self.code(loader, file, source)
            return
        claimed: Bytecode | None
        if known := self.optional.get(file.label):
            claimed, extent = known[0]._replace(file=file), known[1]
        else:
            extent = self._extent(loader.finder.sources, file, source)
            is_for_llvm = is_bitcode or (FAT_BITCODE in sections and bool(loader.options.fat_lto))
            claimed = self.plugins.claim(file, extent, is_bitcode=is_for_llvm)
        if claimed and self._is_passed_over(loader.graph, claimed):
            return
        if self.plugins.gcc() and any(name.startswith(OFFLOAD_PREFIX) for name in sections):
            self.offloaded.add(file)
        if claimed or file in self.offloaded:
            self.offers[file] = extent
        if not claimed:
            self.code(loader, file, source)
            return
        loader.resolver.add_object(file, source_of(loader.graph, stand_in(claimed.entries)))
        self.chosen.append((file, source))
        self.claimed[file] = claimed
        if may_have_entries(source.head(len(source)), is_bitcode=is_bitcode):
            self.preserved.add(file)

    def _is_passed_over(self, graph: Graph, member: Bytecode) -> bool:
        """A common symbol takes a member from an archive only for an initial value."""
        reason = SymbolHandle(graph, member.file.extracted_for)
        return reason.state == kinds.COMMON and not any(
            entry[:2] == (reason.name, resolutions.DEFINED) for entry in member.entries
        )

    def _extent(self, sources: dict[bytes, Source], file: InputFile, source: Source) -> Extent:
        if len(self.paths) < len(sources):
            self.paths = {whole: path for path, whole in sources.items()}
        path = self.paths.get(source, file.path)  # A thin archive's member is a whole file.
        if path in sources and os.path.isfile(path):
            return path, resolutions.offset_in(sources[path], source), len(source)
        return self.plugins.copy(source.head(len(source)))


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
