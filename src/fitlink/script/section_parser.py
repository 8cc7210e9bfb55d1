"""Reading the commands that lay memory out: SECTIONS, MEMORY and PHDRS."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.model.statements import (
    Assignment,
    Data,
    Fill,
    OutputSection,
    Region,
    Rule,
    Script,
    Segment,
    Selector,
)
from cython.cimports.fitlink.script.scanner import ScriptReader

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.model.options import Input
from fitlink.native.host import normalize_glob
from fitlink.script.expression_parser import (
    is_hexadecimal,
    next_operator,
    read_argument,
    read_expression,
    read_operand,
    read_statement,
    sees_section_type,
)
from fitlink.script.scanner import PATTERN, REGION, SECTION, SYMBOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from re import Match

    from fitlink.model.statements import Command, Expression

DATA_SIZES = {b"BYTE": 1, b"SHORT": 2, b"LONG": 4, b"QUAD": 8, b"SQUAD": 8}
SORTS = {
    b"SORT": "name",
    b"SORT_BY_NAME": "name",
    b"SORT_BY_ALIGNMENT": "alignment",
    b"SORT_BY_INIT_PRIORITY": "priority",
    b"SORT_NONE": "none",
    b"REVERSE": "reverse",
}
DEEPEST_SORT = 4
MOST_CONSTRAINTS = 100  # Each one that fails has the rules matched again.
# ELF's numbers that a script may name and that the linker has no use for itself.
RARE_CONSTANTS = {
    "SHF_OS_NONCONFORMING": 0x100,
    "SHF_MASKOS": 0x0FF0_0000,
    "SHF_ARM_PURECODE": 0x2000_0000,
    "SHF_EXCLUDE": 0x8000_0000,
}
ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


@cython.final
@cython.cclass
class SectionParser:
    reader: ScriptReader
    script: Script

    def __init__(self, reader: ScriptReader) -> None:
        self.reader = reader
        self.script = reader.script

    def memory(self) -> None:
        self.reader.has_sections = True
        self.reader.block(self._region)

    def program_headers(self) -> None:
        segments = self.script.segments = self.script.segments or []
        self.reader.block(lambda: segments.append(self._segment()))

    def sections(self) -> None:
        self.reader.has_sections = True
        self.reader.block(self._statement)

    def overwrite_sections(self) -> None:
        self.reader.block(lambda: self.script.overwrites.append(self._output_section()))

    def _region(self) -> None:
        scanner = self.reader.scanner
        start, place = scanner.mark(), scanner.place()
        name = scanner.word(REGION, "a region")
        if name in self.script.regions:
            raise scanner.error_at(start, f"the region {show(name)} is defined twice")
        attributes = show(b"".join(self.reader.names())).lower() if scanner.sees(b"(") else ""
        if attributes.strip("rwxail!"):
            raise scanner.error_at(start, "a region's attributes are r, w, x, a, i, l and !")
        scanner.expect(b":")
        origin = self._setting(b"ORIGIN", b"org", b"o")
        region = Region(name, origin, self._setting(b"LENGTH", b"len", b"l"), place)
        # Each "!" switches between the attributes accepted and those rejected.
        runs = attributes.replace("l", "i").split("!")
        region.accepts, region.rejects = "".join(runs[::2]), "".join(runs[1::2])
        self.script.regions[name] = region

    def _setting(self, *spellings: bytes) -> Expression:
        scanner = self.reader.scanner
        start = scanner.mark()
        if scanner.bare_word(SYMBOL) not in spellings:
            scanner.rewind(start)
            raise scanner.unexpected(show(spellings[0]))
        scanner.expect(b"=")
        value = read_expression(scanner)
        scanner.accept(b",")
        return value

    def _segment(self) -> Segment:
        scanner = self.reader.scanner
        place, name = scanner.place(), scanner.word(SECTION, "a segment")
        segment = Segment(self._constant("PT_"))
        segment.name, segment.place = name, place
        while not scanner.accept(b";"):
            if scanner.accept_word(b"FILEHDR"):
                segment.has_file_header = True
            elif scanner.accept_word(b"PHDRS"):
                segment.has_program_headers = True
            elif scanner.accept_word(b"AT"):
                segment.load_start = read_argument(scanner)
            elif scanner.accept_word(b"FLAGS"):
                segment.flags_expression = read_argument(scanner)
            else:
                raise scanner.unexpected("FILEHDR, PHDRS, AT, FLAGS or ';'")
        return segment

    @cython.cfunc
    def _constant(self, prefix: str) -> int:
        """One of ELF's numbers, by name or in digits."""
        scanner = self.reader.scanner
        start = scanner.mark()
        name = show(scanner.bare_word(SYMBOL))
        number: Expression | None = RARE_CONSTANTS.get(name, getattr(elf, name, None))
        if not name.startswith(prefix):
            scanner.rewind(start)
            number = read_operand(scanner) if prefix == "SHF_" else read_expression(scanner)
        if not isinstance(number, int) or number >> 32:
            scanner.rewind(start)
            raise scanner.unexpected(f"a {prefix} name or a 32-bit number")
        return number

    def _statement(self) -> None:
        scanner = self.reader.scanner
        if scanner.accept_word(b"ENTRY", SECTION):
            self.script.entry = self.reader.name()
        elif scanner.accept_word(b"OVERLAY", SECTION):
            self._overlay()
        else:
            self.reader.statements.append(read_statement(scanner) or self._output_section())

    @cython.cfunc
    def _output_section(self) -> OutputSection:
        scanner = self.reader.scanner
        place = scanner.place()
        section = OutputSection(scanner.word(SECTION, "an output section or an assignment"), [])
        section.place = place
        if not self._kind(section) and not scanner.sees(b":"):
            section.start = read_expression(scanner)
            self._kind(section)
        scanner.expect(b":")
        self._attributes(section)
        self._commands(section)
        self._trailer(section)
        return section

    @cython.cfunc
    def _kind(self, section: OutputSection) -> bool:
        """Read `(NOLOAD)` or its like, unless the parenthesis opens an address."""
        scanner = self.reader.scanner
        if not sees_section_type(scanner):
            return False
        scanner.expect(b"(")
        word = scanner.bare_word(SYMBOL)
        if word == b"TYPE":
            scanner.expect(b"=")
            section.forced_type = self._constant("SHT_")
        elif word:
            section.kind = word.decode() if word in (b"NOLOAD", b"READONLY") else "INFO"
        if word == b"READONLY" and scanner.accept(b"("):
            scanner.expect(b"TYPE")
            scanner.expect(b"=")
            section.forced_type = self._constant("SHT_")
            scanner.expect(b")")
        scanner.expect(b")")
        return True

    @cython.cfunc
    def _attributes(self, section: OutputSection) -> None:
        scanner = self.reader.scanner
        while not scanner.sees(b"{"):
            start = scanner.mark()
            word = scanner.bare_word(SYMBOL)
            if word == b"AT":
                section.load_start = read_argument(scanner)
            elif word == b"ALIGN":
                section.align = read_argument(scanner)
            elif word == b"SUBALIGN":
                section.subalign = read_argument(scanner)
            elif word == b"ALIGN_WITH_INPUT":
                section.align_with_input = True
            elif word in (b"ONLY_IF_RO", b"ONLY_IF_RW"):
                section.constraint = word.decode()
                self.reader.constraints += 1
                if self.reader.constraints > MOST_CONSTRAINTS:
                    message = f"ONLY_IF_RO and ONLY_IF_RW are limited to {MOST_CONSTRAINTS} uses"
                    raise scanner.error_at(start, message)
            else:
                scanner.rewind(start)
                raise scanner.unexpected("'{'")

    @cython.cfunc
    def _commands(self, section: OutputSection) -> None:
        self.reader.block(lambda: section.commands.extend(self._command()))

    @cython.cfunc
    def _trailer(self, section: OutputSection) -> None:
        """Read what may follow the closing brace: regions, segments and a fill."""
        scanner = self.reader.scanner
        if scanner.accept(b">"):
            section.region_name = scanner.word(REGION, "a region")
        start = scanner.mark()
        if scanner.accept_word(b"AT") and scanner.accept(b">"):
            section.load_region_name = scanner.word(REGION, "a region")
            if section.load_start is not None:
                raise scanner.error_at(start, "a section cannot have both AT() and AT>")
        else:
            scanner.rewind(start)
        names = []
        while scanner.accept(b":"):
            names.append(scanner.word(REGION, "a segment"))
        section.segment_names = names or None
        if scanner.accept(b"="):
            section.fill = self._fill()
        scanner.accept(b",")

    @cython.cfunc
    def _fill(self) -> Fill:
        """A lone hexadecimal number gives as many bytes as it is written with."""
        scanner = self.reader.scanner
        start, place = scanner.mark(), scanner.place()
        depth = 0
        while scanner.accept(b"("):
            depth += 1
        word = scanner.bare_word(SYMBOL).lower()
        digits = word.removeprefix(b"0x")
        is_closed = all([scanner.accept(b")") for _ in range(depth)])
        if digits != word and is_hexadecimal(digits) and is_closed and not next_operator(scanner):
            return Fill(0, int(digits, 16).to_bytes((len(digits) + 1) // 2, "big"), place)
        scanner.rewind(start)
        return Fill(read_expression(scanner), b"", place)

    def _overlay(self) -> None:
        """An overlay is sections with one address, stored one after another."""
        scanner = self.reader.scanner
        head = OutputSection(b"", [])
        head.place = scanner.place()
        head.start = None if scanner.sees(b":") else read_expression(scanner)
        scanner.expect(b":")
        separate = scanner.accept_word(b"NOCROSSREFS")
        start = scanner.mark()
        self._attributes(head)
        if head.align is not None or head.align_with_input or head.constraint:
            notes = ["to align it, write OVERLAY ALIGN(N) : { ... }"]
            raise scanner.error_at(start, "an OVERLAY takes only AT and SUBALIGN here", notes)
        sections: list[OutputSection] = []
        self.reader.block(lambda: sections.append(self._overlay_section()))
        self._trailer(head)
        for position, section in enumerate(sections):
            section.overlay = sections
            section.start = ("ADDR", sections[0].name) if position else head.start
            section.load_start = None if position else head.load_start
            section.subalign = head.subalign
            section.region_name, section.load_region_name = head.region_name, head.load_region_name
            section.fill = section.fill or head.fill
            section.segment_names = section.segment_names or head.segment_names
            self.reader.statements += [section, *_load_bounds(section)]
        if separate:
            names = [section.name for section in sections]
            self.script.cross_reference_bans.append((names, False, head.place))

    def _overlay_section(self) -> OutputSection:
        place = self.reader.scanner.place()
        section = OutputSection(self.reader.scanner.word(SECTION, "an output section"), [])
        section.place = place
        self._commands(section)
        start = self.reader.scanner.mark()
        self._trailer(section)
        if section.region_name or section.load_region_name:
            message = "a region goes after the whole OVERLAY, and not after one of its sections"
            raise self.reader.scanner.error_at(start, message)
        return section

    @cython.cfunc
    def _command(self) -> list[Command]:
        scanner = self.reader.scanner
        if scanner.sees(b"*"):
            return [self._kept_rule()]
        start, place = scanner.mark(), scanner.place()
        word = scanner.bare_word(PATTERN)
        if word in DATA_SIZES:
            return [Data(DATA_SIZES[word], read_argument(scanner), place)]
        if word == b"ASCIZ":
            return [Data(1, letter, place) for letter in _unescape(scanner.word(PATTERN)) + b"\0"]
        if word == b"FILL":
            scanner.expect(b"(")
            fill = self._fill()
            scanner.expect(b")")
            return [fill]
        # ELF keeps constructors in sections, so the commands that gather them have nothing to do.
        # LINKER_VERSION does nothing in GNU ld either, unless an option asks for it.
        if word in (b"CONSTRUCTORS", b"CREATE_OBJECT_SYMBOLS", b"LINKER_VERSION"):
            return []
        if word in SORTS and scanner.accept(b"(") and scanner.accept_word(b"CONSTRUCTORS"):
            scanner.expect(b")")
            return []
        scanner.rewind(start)
        return [read_statement(scanner) or self._kept_rule()]

    @cython.cfunc
    def _kept_rule(self) -> Rule:
        scanner = self.reader.scanner
        rule = Rule([])
        rule.place = scanner.place()
        if scanner.accept_word(b"KEEP", PATTERN):
            rule.keep = True
            scanner.expect(b"(")
        if scanner.accept_word(b"INPUT_SECTION_FLAGS"):
            self._section_flags(rule)
        if not scanner.accept_word(b"*", PATTERN):
            self._files(rule)
        if scanner.accept(b"("):
            while not scanner.accept(b")"):
                rule.selectors.append(self._selector())
                scanner.accept(b",")
        else:
            rule.selectors.append(Selector(b"*"))
        if rule.keep:
            scanner.expect(b")")
        return rule

    @cython.cfunc
    def _files(self, rule: Rule) -> None:
        """A rule that names a file without wildcards also asks for it to be linked."""
        files = self._selector()
        rule.file = normalize_glob(files.glob)
        rule.excluded, rule.file_sort = files.excluded, files.sort
        has_drive = rule.file[:1].isalpha() and rule.file[1:3] == b":/"
        name = rule.file.replace(b":", b"", 1) if has_drive else rule.file
        if name.translate(None, b"*?[:") != name:
            return
        if rule.file not in self.script.named_files:
            self.reader.mentions.append(Input("mentioned", rule.file, self.reader.mode))
        self.script.named_files.setdefault(rule.file, []).append(rule)

    @cython.cfunc
    def _selector(self) -> Selector:
        """A glob with the SORT and EXCLUDE_FILE round it, for files and for sections alike."""
        scanner = self.reader.scanner
        if scanner.sees(b"."):  # No keyword begins so, and most patterns do.
            return Selector(scanner.bare_word(PATTERN))
        sorts: list[str] = []
        excluded: list[bytes] = []
        while True:
            start = scanner.mark()
            word = scanner.bare_word(PATTERN)
            if word == b"EXCLUDE_FILE":
                excluded += map(normalize_glob, self.reader.names())
            elif word in SORTS and len(sorts) < DEEPEST_SORT and scanner.accept(b"("):
                sorts.append(SORTS[word])
            else:
                break
        scanner.rewind(start)
        glob = scanner.word(PATTERN, "a file or section pattern")
        for _ in sorts:
            scanner.expect(b")")
        return Selector(glob, tuple(sorts), tuple(excluded))

    @cython.cfunc
    def _section_flags(self, rule: Rule) -> None:
        self.reader.scanner.expect(b"(")
        while True:
            if self.reader.scanner.accept(b"!"):
                rule.without_flags |= self._constant("SHF_")
            else:
                rule.with_flags |= self._constant("SHF_")
            if not self.reader.scanner.accept(b"&"):
                break
        self.reader.scanner.expect(b")")


def _unescape(text: bytes) -> bytes:
    import re

    return re.sub(rb"\\(?:([0-7]{1,3})|(.))", _escaped_letter, text)


def _escaped_letter(escape: Match[bytes]) -> bytes:
    octal, other = escape.groups()
    return bytes([int(octal, 8) & 0xFF]) if octal else ESCAPES.get(other, other)


def _load_bounds(section: OutputSection) -> list[Assignment]:
    """The symbols that tell an overlay manager where a section is stored."""
    stem = bytes([each for each in section.name if chr(each).isalnum() or each == ord("_")])
    start = ("LOADADDR", section.name)
    stop = ("+", start, ("SIZEOF", section.name))
    return [
        Assignment(b"__load_start_" + stem, start, section.place, provide=True),
        Assignment(b"__load_stop_" + stem, stop, section.place, provide=True),
    ]
