"""What the dynamic linker reads first: .interp, .dynamic and the lists of versions."""

from __future__ import annotations

import _struct as struct

from fitlink.diagnostics import damaged_elf
from fitlink.elf import constants as elf
from fitlink.elf.dynamic_tags import DF_1_GLOBAUDIT, DF_1_LOADFLTR, DT_AUDIT, DT_DEPAUDIT
from fitlink.elf.layouts import layouts_for
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.native import host
from fitlink.synthetic.dynsym import DynamicSymbols, sysv_hash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.files import Library
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection, Version
    from fitlink.synthetic.sections import SyntheticSections
    from fitlink.targets.base import Target

DEFINITION, DEFINITION_NAME = struct.Struct("<4H3I"), struct.Struct("<2I")
NEED, NEED_NAME = struct.Struct("<2H3I"), struct.Struct("<I2H2I")
# glibc refuses a file with DT_RELR unless it asks for this version, which older ones lack.
RELR_VERSION = b"GLIBC_ABI_DT_RELR"
VER_FLG_WEAK = 2  # The loader starts the program even if the library lacks the version.
KEYWORD_FLAGS = {
    "globalaudit": DF_1_GLOBAUDIT,
    "loadfltr": DF_1_LOADFLTR,
    "global": elf.DF_1_GLOBAL,
    "initfirst": elf.DF_1_INITFIRST,
    "interpose": elf.DF_1_INTERPOSE,
    "nodefaultlib": elf.DF_1_NODEFLIB,
    "nodelete": elf.DF_1_NODELETE,
    "nodlopen": elf.DF_1_NOOPEN,
    "nodump": elf.DF_1_NODUMP,
    "origin": elf.DF_1_ORIGIN,
}
# The tags for a table's address, its size, the size of a row, and its count of relative rows.
RELOCATION_TAGS = {
    elf.SHT_REL: (elf.DT_REL, elf.DT_RELSZ, elf.DT_RELENT, elf.DT_RELCOUNT),
    elf.SHT_RELA: (elf.DT_RELA, elf.DT_RELASZ, elf.DT_RELAENT, elf.DT_RELACOUNT),
}
ARRAYS = {
    b".preinit_array": (elf.DT_PREINIT_ARRAY, elf.DT_PREINIT_ARRAYSZ),
    b".init_array": (elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ),
    b".fini_array": (elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ),
}


class Dynamic:
    def __init__(
        self,
        graph: Graph,
        options: Options,
        target: Target,
        tables: SyntheticSections,
        libraries: list[Library],
        versions: list[Version],
        outputs: list[OutputSection],
        flags: int,
    ) -> None:
        self.graph, self.options, self.target = graph, options, target
        self.tables = tables
        self.libraries = libraries
        self.arrays = [section for section in outputs if section.name in ARRAYS]
        self.flags = flags  # What the scan adds to DT_FLAGS.
        self.strings = bytearray(1)
        self.offsets: dict[bytes, int] = {}
        self.symbols = DynamicSymbols(graph, target.word_size, options.gc_sections)
        self.named_tags = [(tag, self._string(name)) for tag, name in self._names()]
        self.flag_tags = list(self._flag_tags())
        self.definition_count = len(versions) + 1 if versions else 0
        self.need_count = 0

        interpreter = options.interpreter or (None if options.shared else target.interpreter)
        if interpreter and not options.no_interpreter:
            tables.interpreter.contents = interpreter + b"\0"
        self._define_versions(versions)
        imported = self._need_versions()
        if versions or self.need_count:
            self.symbols.write_versions(tables.versions, imported)
        self.symbols.write_names(tables.strings, bytes(self.strings), self.offsets)
        if options.hash_style != "sysv":
            self.symbols.write_gnu_hash(tables.gnu_hash)
        if options.hash_style != "gnu":
            self.symbols.write_hash(tables.hash)
        tables.symbols.reserve(len(self.symbols) * layouts_for(target.word_size).symbol.size)

    def _string(self, text: bytes) -> int:
        if text not in self.offsets:
            self.offsets[text] = len(self.strings)
            self.strings += text + b"\0"
        return self.offsets[text]

    def _names(self) -> Iterator[tuple[int, bytes]]:
        options = self.options
        yield from ((elf.DT_NEEDED, library.soname) for library in self.libraries)
        if options.soname:
            yield elf.DT_SONAME, options.soname
        if folders := options.run_paths or self._run_path_of_environment():
            tag = elf.DT_RUNPATH if options.new_dtags else elf.DT_RPATH
            yield tag, b":".join(dict.fromkeys(folders))
        if options.auditors:
            yield DT_AUDIT, b":".join(dict.fromkeys(options.auditors))
        # The loader looks for auditors only in the executable, so each user passes them on.
        inherited = [each.audit for each in self.libraries if each.audit]
        if auditors := dict.fromkeys(options.dependency_auditors + inherited):
            yield DT_DEPAUDIT, b":".join(auditors)
        yield from ((elf.DT_AUXILIARY, name) for name in options.auxiliaries)
        yield from ((elf.DT_FILTER, name) for name in options.filters)

    def _run_path_of_environment(self) -> list[bytes]:
        """Not for a GPU's code, nor for a static PIE, which glibc would refuse to start."""
        options, folders = self.options, host.getenv(b"LD_RUN_PATH")
        is_loaded = self.target.interpreter and (options.shared or not options.no_interpreter)
        return [folders] if folders and is_loaded else []

    def _define_versions(self, versions: list[Version]) -> None:
        """The first definition is the file itself."""
        if not versions:
            return
        definitions = [[self.options.own_name], *([each.name, *each.parents] for each in versions)]
        rows = []
        for number, names in enumerate(definitions, 1):
            size = DEFINITION.size + DEFINITION_NAME.size * len(names)
            step = size if number < len(definitions) else 0
            flags = elf.VER_FLG_BASE if number == 1 else 0
            digest = sysv_hash(names[0])
            rows.append(
                DEFINITION.pack(1, flags, number, len(names), digest, DEFINITION.size, step)
            )
            for position, name in enumerate(names, 1):
                step = DEFINITION_NAME.size if position < len(names) else 0
                rows.append(DEFINITION_NAME.pack(self._string(name), step))
        self.tables.versions_defined.contents = b"".join(rows)

    def _need_versions(self) -> dict[tuple[int, int], int]:
        """List the versions that imports have, and return our number for each library's."""
        used = self.symbols.versions_used()
        if self.tables.packed_relocations.size:
            used |= {
                (each.number, number): True
                for each in self.libraries
                for number, name in each.version_names.items()
                if name == RELR_VERSION
            }
        by_library: dict[int, list[int]] = {}
        for file, version in used:
            by_library.setdefault(file, []).append(version)
        versioned = [library for library in self.libraries if library.number in by_library]
        self.need_count = len(versioned)

        numbers: dict[tuple[int, int], int] = {}
        rows = []
        for library in versioned:
            versions = by_library[library.number]
            step = 0 if library is versioned[-1] else NEED.size + NEED_NAME.size * len(versions)
            rows.append(NEED.pack(1, len(versions), self._string(library.soname), NEED.size, step))
            for version in versions:
                name = library.version_names.get(version)
                if name is None:
                    raise damaged_elf(library, "a symbol's version is not defined")
                number = max(self.definition_count, 1) + len(numbers) + 1
                numbers[library.number, version] = number
                step = NEED_NAME.size if version != versions[-1] else 0
                flags = 0 if used[library.number, version] else VER_FLG_WEAK
                digest = sysv_hash(name)
                rows.append(NEED_NAME.pack(digest, flags, number, self._string(name), step))
        self.tables.versions_needed.contents = b"".join(rows)
        return numbers

    def write_tags(self, relative_count: int) -> None:
        """Called before layout for the size, and after it for the values."""
        layout = layouts_for(self.target.word_size).dynamic
        tags = [
            *self.named_tags,
            *self._code_tags(),
            *self._table_tags(relative_count),
            *self.flag_tags,
        ]
        tags += [*self.target.dynamic_tags(), (elf.DT_NULL, 0)]
        mask = (1 << 8 * self.target.word_size) - 1
        self.tables.dynamic.contents = b"".join([layout.pack(tag, n & mask) for tag, n in tags])

    def _code_tags(self) -> Iterator[tuple[int, int]]:
        for tag, name in ((elf.DT_INIT, self.options.init), (elf.DT_FINI, self.options.fini)):
            symbol = find_symbol(self.graph, name)
            if symbol and symbol.defined and symbol.section.live:
                yield tag, symbol.address
        for section in self.arrays:
            if section.present:
                yield from zip(ARRAYS[section.name], (section.address, section.size), strict=True)

    def _table_tags(self, relative_count: int) -> Iterator[tuple[int, int]]:
        tables, word = self.tables, self.target.word_size
        rows = tables.dynamic_relocations
        start, size, row_size, count = RELOCATION_TAGS[rows.type]
        described: list[tuple[SectionHandle, int, dict[int, int]]] = [
            (tables.hash, elf.DT_HASH, {}),
            (tables.gnu_hash, elf.DT_GNU_HASH, {}),
            (tables.strings, elf.DT_STRTAB, {elf.DT_STRSZ: tables.strings.size}),
            (tables.symbols, elf.DT_SYMTAB, {elf.DT_SYMENT: 8 + 2 * word}),
            (tables.got_plt, elf.DT_PLTGOT, {}),
            (
                tables.plt_relocations,
                elf.DT_JMPREL,
                {elf.DT_PLTRELSZ: tables.plt_relocations.size, elf.DT_PLTREL: start},
            ),
            (rows, start, {size: rows.size, row_size: rows.entry_size, count: relative_count}),
            (
                tables.packed_relocations,
                elf.DT_RELR,
                {elf.DT_RELRSZ: tables.packed_relocations.size, elf.DT_RELRENT: word},
            ),
            (tables.versions, elf.DT_VERSYM, {}),
            (tables.versions_defined, elf.DT_VERDEF, {elf.DT_VERDEFNUM: self.definition_count}),
            (tables.versions_needed, elf.DT_VERNEED, {elf.DT_VERNEEDNUM: self.need_count}),
        ]
        for section, tag, more in described:
            if section.size and section.live:
                yield tag, section.address
                yield from more.items()

    def _flag_tags(self) -> Iterator[tuple[int, int]]:
        options = self.options
        flags = self.flags | elf.DF_BIND_NOW * options.bind_now
        flags |= elf.DF_ORIGIN * ("origin" in options.keywords)
        has_interposable = options.has_dynamic_list or options.exported or options.export_lists
        if options.shared and options.symbolic == "all" and not has_interposable:
            flags |= elf.DF_SYMBOLIC
        more = sum(KEYWORD_FLAGS.get(keyword, 0) for keyword in options.keywords)
        more |= elf.DF_1_NOW * options.bind_now
        more |= elf.DF_1_PIE * (options.pie and not options.shared)
        if not (options.shared or options.read_only_dynamic):
            yield elf.DT_DEBUG, 0
        if flags & elf.DF_TEXTREL:
            yield elf.DT_TEXTREL, 0
        if flags:
            yield elf.DT_FLAGS, flags
        if more:
            yield elf.DT_FLAGS_1, more
