"""The layout of a link that has no script, built as the statements that a script would give.

It follows the conventions of GNU systems, because INSERT commands and start-up code rely on them:
tables for the loader, code, read-only data, data that is read-only once relocated, data, zeros.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.model.statements import Assignment, OutputSection, Rule, Selector

from fitlink.model.statements import DISCARD, DOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from fitlink.model.options import Options
    from fitlink.model.statements import Command, Expression, Statement

PAGE = ("CONSTANT", b"MAXPAGESIZE")
NEXT_PAGE = ("+", ("ALIGN", PAGE), ("&", DOT, ("-", PAGE, 1)))
# Where the start-up files are built to run .ctors themselves, theirs mark the ends of the list.
START_FILES = (b"*crtbegin.o", b"*crtbegin?.o")
END_FILES = (b"*crtend.o", b"*crtend?.o")


@cython.ccall
def take(globs: bytes, keep: bool = False, sort: str = "") -> Rule:
    order = (sort,) if sort else ()
    rule = Rule([Selector(glob, order) for glob in globs.split()])
    rule.keep = keep
    return rule


def section(name: bytes, *commands: Command) -> OutputSection:
    return OutputSection(name, list(commands) or [take(name)])


@cython.ccall
def kept(name: bytes, sort: str = "") -> OutputSection:
    return section(name, take(name, keep=True, sort=sort))


def at_zero(output: OutputSection) -> OutputSection:
    output.start = 0
    return output


def family(name: bytes, letters: bytes, *more: Command) -> OutputSection:
    """A section with its -ffunction-sections parts and its .gnu.linkonce ones."""
    return section(name, take(b"%s %s.* .gnu.linkonce.%s.*" % (name, name, letters)), *more)


def provide(name: bytes, value: Expression = DOT, *, hidden: bool = False) -> Assignment:
    return Assignment(name, value, provide=True, hidden=hidden)


def bounded(name: bytes, stem: bytes, *commands: Command) -> OutputSection:
    start, end = [provide(b"__%s_%s" % (stem, side), hidden=True) for side in (b"start", b"end")]
    return section(name, start, *commands, end)


def default_layout(
    options: Options, base: int, extras: Mapping[str, list[Statement]], has_rel_tables: bool = False
) -> list[Statement]:
    """`extras` holds the target's own statements for the places named below."""
    start = ("SEGMENT_START", b"text-segment", 0 if options.position_independent else base)
    code_boundary = [Assignment(DOT, ("ALIGN", PAGE))] if options.separate_code else []
    data_start = ("DATA_SEGMENT_ALIGN", PAGE, ("CONSTANT", b"COMMONPAGESIZE"))
    return [
        provide(b"__executable_start", start),
        Assignment(DOT, ("+", start, ("SIZEOF_HEADERS",))),
        *_loader_tables(b"rel" if has_rel_tables else b"rela"),
        *([section(b".dynamic")] if options.read_only_dynamic else []),
        *code_boundary,
        *_code(options),
        *code_boundary,
        Assignment(DOT, ("SEGMENT_START", b"rodata-segment", DOT)),
        family(b".rodata", b"r"),
        *extras.get("after read-only data", ()),
        section(b".eh_frame_hdr"),
        kept(b".eh_frame"),
        section(b".sframe"),
        section(b".gcc_except_table", take(b".gcc_except_table .gcc_except_table.*")),
        *([] if options.writable_text else [Assignment(DOT, data_start)]),
        *_relocated_data(options),
        family(b".data", b"d"),
        *extras.get("after data", ()),
        Assignment(b"_edata", DOT, provide=options.shared),
        provide(b"edata"),
        Assignment(b"__bss_start", DOT, provide=options.shared),
        *extras.get("before zeros", ()),
        section(b".bss", take(b".dynbss"), *family(b".bss", b"b").commands, take(b"COMMON")),
        Assignment(DOT, ("ALIGN", 8)),
        Assignment(b"_end", DOT, provide=options.shared),
        provide(b"end"),
        *extras.get("after the end", ()),
        at_zero(section(b".comment")),
        section(DISCARD, take(b".gnu_debuglink .gnu.lto_*")),
    ]


@cython.cfunc
def _loader_tables(rel: bytes) -> list[Statement]:
    # Other notes are orphans, which follow .interp in falling alignment and so share segments.
    names = b".interp .note.gnu.build-id .hash .gnu.hash .dynsym .dynstr"
    names += b" .gnu.version .gnu.version_d .gnu.version_r .%s.dyn .relr.dyn" % rel
    indirect = bounded(b".%s.plt" % rel, b"%s_iplt" % rel, take(b".%s.iplt" % rel))
    indirect.commands.insert(0, take(b".%s.plt" % rel))
    return [*map(section, names.split()), indirect]


@cython.cfunc
def _code(options: Options) -> list[Statement]:
    uses = b"unlikely", b"exit", b"startup", b"hot"
    by_use = [take(b".text.%s .text.%s.*" % (use, use)) for use in uses]
    apart = []
    if options.keeps_text_prefixes:
        names = [b".text." + use for use in (b"split", *uses, b"unknown")]
        apart, by_use = [section(name, take(b"%s %s.*" % (name, name))) for name in names], []
    by_name = take(b".text.sorted.*", sort="name")
    return [
        kept(b".init", sort="none"),
        section(b".plt"),
        *apart,
        section(b".text", *by_use, by_name, *family(b".text", b"t").commands),
        kept(b".fini", sort="none"),
        *[provide(name) for name in (b"__etext", b"_etext", b"etext")],
    ]


@cython.cfunc
def _relocated_data(options: Options) -> list[Statement]:
    # Lazy binding writes to .got.plt, so it can be protected only if everything is bound at once.
    end = Assignment(DOT, ("DATA_SEGMENT_RELRO_END", 0, DOT))
    slots = section(b".got.plt")
    last: list[Statement] = [slots, end] if options.bind_now else [end, slots]
    thread_data = family(b".tdata", b"td").commands
    constants = take(b".data.rel.ro.local*"), take(b".data.rel.ro .data.rel.ro.*")
    return [
        section(b".tdata", provide(b"__tdata_start", hidden=True), *thread_data),
        family(b".tbss", b"tb", take(b".tcommon")),
        bounded(b".preinit_array", b"preinit_array", take(b".preinit_array", keep=True)),
        function_array(b"init_array", b".ctors"),
        function_array(b"fini_array", b".dtors"),
        kept(b".ctors"),
        kept(b".dtors"),
        section(b".data.rel.ro", *constants),
        *([] if options.read_only_dynamic else [section(b".dynamic")]),
        section(b".got"),
        *last,
    ]


@cython.ccall
def function_array(stem: bytes, legacy: bytes) -> OutputSection:
    prioritised = take(b".%s.* %s.*" % (stem, legacy), keep=True, sort="priority")
    plain = [Selector(b"." + stem), Selector(legacy, excluded=START_FILES + END_FILES)]
    return bounded(b"." + stem, stem, prioritised, Rule(plain, keep=True))
