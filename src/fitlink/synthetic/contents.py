"""The two moments of the linker's own tables: sized before layout, and filled in after it."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol
from fitlink.synthetic.dynamic import Dynamic
from fitlink.synthetic.dynamic_relocations import FixupTables
from fitlink.synthetic.got_plt import SlotTables
from fitlink.synthetic.plt_unwind import describe_plt
from fitlink.synthetic.sections import GOT_SYMBOL, Tables
from fitlink.synthetic.symbol_entries import EntryWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.library_file import LibraryFile
    from fitlink.model.statements import OutputSection, Version
    from fitlink.synthetic.eh_frame import Unwind
    from fitlink.synthetic.rela_rules import FixupParts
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
        self, target: Target, tables: Tables, unwind: Unwind, outputs: list[OutputSection]
    ) -> None:
        self.target = target
        self.options = target.options
        self.tables = tables
        self.unwind = unwind
        self.outputs = outputs
        self.slots = SlotTables(target, tables)
        packing = self.options.pack_relative and target.engine.dynamic
        self.fixups = FixupTables(self.slots, target, tables, packing)
        self.fixup_parts: FixupParts | None = None
        self.dynamic: Dynamic | None = None

    def allocate(self, needs: Needs, libraries: list[LibraryFile], versions: list[Version]) -> None:
        base_is_used = find_symbol(self.target.graph, GOT_SYMBOL) is not None
        self.slots.allocate(needs.symbols, needs.module_slot, base_is_used)
        if self.options.plt_unwind:
            describe_plt(self.target, self.tables, self.unwind)
        self.tables.unwind_index.reserve(
            self.unwind.index_size() if self.options.eh_frame_hdr else 0
        )
        self._measure_fixups()
        if self.target.engine.dynamic:
            flags = (
                elf.DF_TEXTREL * needs.text_relocations | elf.DF_STATIC_TLS * self.slots.static_tls
            )
            self.dynamic = Dynamic(self.target, self.tables, libraries, versions, flags)
            self.dynamic.write_tags(self.outputs, 0)

    def keep_in_got(self, symbols: list[int]) -> None:
        """Give slots after all to symbols that relaxed loads cannot reach."""
        for symbol in symbols:
            self.slots.keep_in_got(symbol)
        self._measure_fixups()
        if self.dynamic:
            self.dynamic.write_tags(self.outputs, 0)

    def _measure_fixups(self) -> None:
        self.fixups.measure()
        if self.tables.fixups.size and any(each.place for each in self.outputs):
            from fitlink.synthetic.rela_rules import FixupParts

            self.fixup_parts = self.fixup_parts or FixupParts(
                self.target.graph, self.fixups, self.tables, self.outputs
            )
            self.fixup_parts.measure()

    def fill(self) -> Filled:
        """Addresses must be final, and the output sections must have their indexes."""
        filled = Filled()
        entries = EntryWriter(self.target.engine, self.outputs)
        self.slots.finish()
        self.fixups.finish()
        relative_count = self.fixups.relative_count
        if self.fixup_parts and self.fixup_parts.finish() > 1:
            relative_count = 0  # They lead each part, and so not the whole.
        self.unwind.finish()
        if dynamic := self.dynamic:
            dynamic.write_tags(self.outputs, relative_count)
            dynamic.symbols.finish(self.tables.symbols, entries)
            filled.infos[elf.SHT_GNU_VERDEF] = dynamic.definition_count
            filled.infos[elf.SHT_GNU_VERNEED] = dynamic.need_count
            filled.has_gnu_symbols = bool(dynamic.symbols.has_gnu_symbols)
        return filled
