"""The linker's own sections. All exist from the start, so that scripts can place them by name like
any input. Those that stay empty are left out of the output.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model.handles import add_section
from fitlink.synthetic.notes import package_note, start_build_id
from fitlink.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.targets.base import Target

GOT_SYMBOL = b"_GLOBAL_OFFSET_TABLE_"


class SyntheticSections:
    def __init__(self, graph: Graph, options: Options, target: Target) -> None:
        word = target.word_size
        fixed, writable = elf.SHF_ALLOC, elf.SHF_ALLOC | elf.SHF_WRITE
        bits = elf.SHT_PROGBITS
        rel, kind, row = (
            (b".rel", elf.SHT_REL, 2 * word)
            if target.has_rel_tables
            else (b".rela", elf.SHT_RELA, 3 * word)
        )
        self.interpreter = add_section(graph, b".interp", bits, fixed)
        self.properties = add_section(graph, b".note.gnu.property", elf.SHT_NOTE, fixed, word)
        self.build_id = add_section(graph, b".note.gnu.build-id", elf.SHT_NOTE, fixed, 4)
        self.build_id.contents, self.build_id_digest = start_build_id(options.build_id)
        if options.package_metadata:
            package = add_section(graph, b".note.package", elf.SHT_NOTE, fixed, 4)
            package.contents = package_note(options.package_metadata)
        self.hash = add_section(graph, b".hash", elf.SHT_HASH, fixed, word, 4)
        hash_row = 4 if word == 4 else 0  # In ELF64, its words are of two sizes.
        self.gnu_hash = add_section(graph, b".gnu.hash", elf.SHT_GNU_HASH, fixed, word, hash_row)
        self.symbols = add_section(graph, b".dynsym", elf.SHT_DYNSYM, fixed, word, 8 + 2 * word)
        self.strings = add_section(graph, b".dynstr", elf.SHT_STRTAB, fixed)
        self.versions = add_section(graph, b".gnu.version", elf.SHT_GNU_VERSYM, fixed, 2, 2)
        self.versions_defined = add_section(
            graph, b".gnu.version_d", elf.SHT_GNU_VERDEF, fixed, word
        )
        self.versions_needed = add_section(
            graph, b".gnu.version_r", elf.SHT_GNU_VERNEED, fixed, word
        )
        self.dynamic_relocations = add_section(graph, rel + b".dyn", kind, fixed, word, row)
        self.packed_relocations = add_section(graph, b".relr.dyn", elf.SHT_RELR, fixed, word, word)
        self.plt_relocations = add_section(graph, rel + b".plt", kind, fixed, word, row)
        self.static_relocations = add_section(graph, rel + b".iplt", kind, fixed, word, row)
        self.plt = add_section(graph, b".plt", bits, fixed | elf.SHF_EXECINSTR, 16)
        self.plt_tail = add_section(graph, b".plt", bits, fixed | elf.SHF_EXECINSTR, 16)
        self.plt_records = add_section(graph, b".eh_frame", bits, fixed, 4)
        self.eh_frame_hdr = add_section(graph, b".eh_frame_hdr", bits, fixed, 4)
        self.sframe = add_section(graph, b".sframe", bits, fixed, 8)
        self.constant_copies = add_section(graph, b".data.rel.ro", bits, writable)
        access = fixed if options.read_only_dynamic else writable
        self.dynamic = add_section(graph, b".dynamic", elf.SHT_DYNAMIC, access, word, 2 * word)
        self.got = add_section(graph, b".got", bits, writable, word, word)
        self.got_plt = add_section(graph, b".got.plt", bits, writable, word, word)
        self.copies = add_section(graph, b".dynbss", elf.SHT_NOBITS, writable)

        self.comment = add_section(graph, b".comment", bits, elf.SHF_MERGE | elf.SHF_STRINGS, 1, 1)
        self.comment.contents = b"Linker: fitlink %s\0" % VERSION.encode()
        self.attributes = add_section(
            graph, *target.attributes_section or (b".gnu.attributes", bits), 0
        )
