"""Sizing the linker's own tables before layout, and filling them in after it."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol
from fitlink.synthetic.dynamic import Dynamic
from fitlink.synthetic.dynamic_relocations import DynamicRelocationTables
from fitlink.synthetic.got_plt import GotPltTables
from fitlink.synthetic.plt_unwind import describe_plt
from fitlink.synthetic.sections import GOT_SYMBOL, SyntheticSections
from fitlink.synthetic.symbol_entries import EntryWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import Library
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection, Version
    from fitlink.synthetic.eh_frame import EhFrame
    from fitlink.synthetic.rela_rules import RelaParts
    from fitlink.targets.base import Target


class Needs:
    """What the scan of relocations found, beside the flags that it set on symbols."""

    def __init__(self, symbols: list[int], module_slot: bool, text_relocations: bool) -> None:
        self.symbols = symbols
        self.module_slot = module_slot
        self.text_relocations = text_relocations


class Filled:
    """What the file's headers must say of the tables."""

    def __init__(self) -> None:
        self.infos = {elf.SHT_DYNSYM: 1}  # sh_info, by the section's type.
        self.has_gnu_symbols = False


class TableContents:
    def __init__(
        self,
        graph: Graph,
        options: Options,
        target: Target,
        tables: SyntheticSections,
        eh_frame: EhFrame,
        outputs: list[OutputSection],
    ) -> None:
        self.graph, self.options, self.target = graph, options, target
        self.tables = tables
        self.eh_frame = eh_frame
        self.outputs = outputs
        self.got_plt = GotPltTables(target, tables)
        packing = options.pack_relative and target.relocator.dynamic
        self.dynamic_relocations = DynamicRelocationTables(self.got_plt, target, tables, packing)
        self.rela_parts: RelaParts | None = None
        self.dynamic: Dynamic | None = None

    def allocate(self, needs: Needs, libraries: list[Library], versions: list[Version]) -> None:
        base_is_used = find_symbol(self.graph, GOT_SYMBOL) is not None
        self.got_plt.allocate(needs.symbols, needs.module_slot, base_is_used)
        if self.options.plt_unwind:
            describe_plt(self.graph, self.target, self.tables, self.eh_frame)
        self.tables.eh_frame_hdr.reserve(
            self.eh_frame.index_size() if self.options.eh_frame_hdr else 0
        )
        self._measure_dynamic_relocations()
        if self.target.relocator.dynamic:
            flags = (
                elf.DF_TEXTREL * needs.text_relocations
                | elf.DF_STATIC_TLS * self.got_plt.static_tls
            )
            self.dynamic = Dynamic(
                self.graph,
                self.options,
                self.target,
                self.tables,
                libraries,
                versions,
                self.outputs,
                flags,
            )
            self.dynamic.write_tags(0)

    def keep_in_got(self, symbols: list[int]) -> None:
        """Give GOT slots to the symbols that turn out to be too far for a relaxed load."""
        for symbol in symbols:
            self.got_plt.keep_in_got(symbol)
        self._measure_dynamic_relocations()
        if self.dynamic:
            self.dynamic.write_tags(0)

    def _measure_dynamic_relocations(self) -> None:
        self.dynamic_relocations.measure()
        if self.tables.dynamic_relocations.size and any(each.place for each in self.outputs):
            from fitlink.synthetic.rela_rules import RelaParts

            self.rela_parts = self.rela_parts or RelaParts(
                self.graph, self.dynamic_relocations, self.tables, self.outputs
            )
            self.rela_parts.measure()

    def fill(self) -> Filled:
        """Addresses must be final, and the output sections must have their indexes."""
        filled = Filled()
        entries = EntryWriter(self.target.relocator, self.outputs)
        self.got_plt.finish()
        self.dynamic_relocations.finish()
        relative_count = self.dynamic_relocations.relative_count
        if self.rela_parts and self.rela_parts.finish() > 1:
            relative_count = 0  # DT_RELACOUNT needs them first, and each part has its own.
        self.eh_frame.finish()
        if dynamic := self.dynamic:
            dynamic.write_tags(relative_count)
            dynamic.symbols.finish(self.tables.symbols, entries)
            filled.infos[elf.SHT_GNU_VERDEF] = dynamic.definition_count
            filled.infos[elf.SHT_GNU_VERNEED] = dynamic.need_count
            filled.has_gnu_symbols = bool(dynamic.symbols.has_gnu_symbols)
        return filled
