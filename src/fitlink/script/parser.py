"""Reading the commands of a script that stand outside SECTIONS (GNU ld's manual, chapter 3).

Every link of a C program reads a script, libc.so, which needs little of the language. The rest is
imported when it is met.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.model.statements import Insertion
from cython.cimports.fitlink.script.scanner import ScriptReader

from fitlink.diagnostics import show, suggest
from fitlink.model.options import Input
from fitlink.native.host import normalize_path
from fitlink.script.scanner import PATTERN, REGION, SECTION, SYMBOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_INSERTIONS = 1000


@cython.final
@cython.cclass
class Parser(ScriptReader):
    """Reads one script into `script` and `options`, and gathers the inputs that it names."""

    def read(self, text: bytes, path: bytes) -> None:
        """Afterwards `statements` holds all of this script's, wherever they are to go."""
        script = self.script
        insertions, overwrites = len(script.insertions), len(script.overwrites)
        self.read_file(text, path, self._command)
        script.statements += self.statements
        self.statements += script.overwrites[overwrites:]
        for insertion in script.insertions[insertions:]:
            self.statements += insertion.statements

    def _command(self) -> None:
        scanner = self.scanner
        start = scanner.mark()
        word = scanner.bare_word(SYMBOL)
        if word in COMMANDS:
            COMMANDS[word](self)
            return
        from fitlink.script.expression_parser import read_statement

        scanner.rewind(start)
        statement = read_statement(scanner)
        if statement is None:
            notes = suggest(show(word).upper(), map(show, COMMANDS))
            raise scanner.unexpected("a command or an assignment", notes)
        self.statements.append(statement)

    def _input(self) -> None:
        scanner = self.scanner
        scanner.expect(b"(")
        modes = [self.mode]
        while modes:
            if scanner.accept(b")"):
                modes.pop()
            elif scanner.accept_word(b"AS_NEEDED", PATTERN):
                scanner.expect(b"(")
                modes.append(self.mode.changed(as_needed=True))
            elif not scanner.accept(b","):
                name = normalize_path(scanner.word(PATTERN, "a file or ')'"))
                kind = "library" if name.startswith(b"-l") else "file"
                self.inputs.append(Input(kind, name.removeprefix(b"-l"), modes[-1]))

    def _group(self) -> None:
        self.inputs.append(Input("begin", b"", self.mode))
        self._input()
        self.inputs.append(Input("end", b"", self.mode))

    def _startup(self) -> None:
        self.script.startup.append(Input("file", normalize_path(self.name()), self.mode))

    def _entry(self) -> None:
        self.script.entry = self.name()

    def _extern(self) -> None:
        self.script.externs += self.names()

    def _search_dir(self) -> None:
        folder = normalize_path(self.name())
        if self.options.standard_paths:
            self.options.search_paths.append(folder)

    def _output(self) -> None:
        name = normalize_path(self.name())
        self.options.output = self.options.output or name

    def _output_format(self) -> None:
        """Of three names, the last is for little-endian output. The first command wins."""
        start = self.scanner.mark()
        name = (self.names() or [b""])[-1]
        is_elf = name.startswith(b"elf") and b"big" not in name
        if not is_elf and name not in (b"binary", b"ihex", b"srec"):
            notes = ["the formats are little-endian ELF, binary, ihex and srec"]
            raise self.scanner.error_at(start, f"cannot write the format {show(name)}", notes)
        self.options.format = self.options.format or show(name)

    def _target(self) -> None:
        self.mode = self.mode.changed(binary=self.name() == b"binary")

    def _output_arch(self) -> None:
        """The processor follows from the inputs, which must all agree."""
        self.name()

    def _force_commons(self) -> None:
        self.options.define_commons = True

    def _force_groups(self) -> None:
        self.options.dissolve_groups = True

    def _inhibit_common(self) -> None:
        raise self.scanner.error_here("common symbols are always allocated in a linked file")

    def _region_alias(self) -> None:
        start = self.scanner.mark()
        names, regions = self.names(REGION), self.script.regions
        if len(names) != 2 or names[1] not in regions or names[0] in regions:
            message = "REGION_ALIAS needs a new name and a region that is defined"
            raise self.scanner.error_at(start, message)
        regions[names[0]] = regions[names[1]]

    def _no_cross_references(self, *, to_first: bool = False) -> None:
        place = self.scanner.place()
        self.script.cross_reference_bans.append((self.names(SECTION), to_first, place))

    def _feature(self) -> None:
        start = self.scanner.mark()
        if self.name().upper() != b"SANE_EXPR":
            raise self.scanner.error_at(start, "the only feature is SANE_EXPR")
        self.script.sane_expressions = True

    def _insert(self) -> None:
        place = self.scanner.place()
        after = self.scanner.accept_word(b"AFTER")
        if not after and not self.scanner.accept_word(b"BEFORE"):
            raise self.scanner.unexpected("AFTER or BEFORE")
        if len(self.script.insertions) == MOST_INSERTIONS:
            raise self.scanner.error_here(f"INSERT is limited to {MOST_INSERTIONS} uses")
        target = self.scanner.word(SECTION, "an output section")
        self.script.insertions.append(Insertion(self.statements, target, bool(after), place))
        self.statements, self.has_sections = [], False

    def _version(self) -> None:
        from fitlink.script.version_parser import read_versions

        self.scanner.expect(b"{")
        self.script.versions += read_versions(self.scanner)
        self.scanner.expect(b"}")

    def _layout(self, command: str) -> None:
        from fitlink.script.section_parser import SectionParser

        getattr(SectionParser(self), command)()


COMMANDS: dict[bytes, Callable[[Parser], None]] = {
    b"ENTRY": Parser._entry,
    b"EXTERN": Parser._extern,
    b"FORCE_COMMON_ALLOCATION": Parser._force_commons,
    b"FORCE_GROUP_ALLOCATION": Parser._force_groups,
    b"GROUP": Parser._group,
    b"INHIBIT_COMMON_ALLOCATION": Parser._inhibit_common,
    b"INPUT": Parser._input,
    b"INSERT": Parser._insert,
    b"LD_FEATURE": Parser._feature,
    b"MEMORY": lambda parser: parser._layout("memory"),
    b"NOCROSSREFS": Parser._no_cross_references,
    b"NOCROSSREFS_TO": lambda parser: parser._no_cross_references(to_first=True),
    b"OUTPUT": Parser._output,
    b"OUTPUT_ARCH": Parser._output_arch,
    b"OUTPUT_FORMAT": Parser._output_format,
    b"OVERWRITE_SECTIONS": lambda parser: parser._layout("overwrite_sections"),
    b"PHDRS": lambda parser: parser._layout("program_headers"),
    b"REGION_ALIAS": Parser._region_alias,
    b"SEARCH_DIR": Parser._search_dir,
    b"SECTIONS": lambda parser: parser._layout("sections"),
    b"STARTUP": Parser._startup,
    b"TARGET": Parser._target,
    b"VERSION": Parser._version,
}
