"""The keywords of -z, in rows like those of `table`."""

from __future__ import annotations

from fitlink.model.options.table import IGNORED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.options.table import Action, Row


def _page_size(field: str) -> Action:
    def store(options: Options, text: bytes) -> None:
        size = int(text, 0)
        if not 0 < size <= 1 << 32 or size & (size - 1):
            raise ValueError("expected a power of two, at most 2**32")
        setattr(options, field, size)

    return store


def _tombstone(options: Options, choice: bytes) -> None:
    pattern, _, text = choice.partition(b"=")
    if not text or not 0 <= (value := int(text, 0)) < 1 << 64:
        raise ValueError("expected dead-reloc-in-nonalloc=GLOB=N, where N has at most 64 bits")
    options.tombstones.append((pattern, value))


def _keyword(name: str) -> Action:
    return lambda options, _: options.keywords.add(name)


# fmt: off
KEYWORDS: list[Row] = [
    ("relro", "", ("relro", True), "Make relocated data read-only after loading"),
    ("norelro", "", ("relro", False), "Do not"),
    ("now", "", ("bind_now", True), "Bind all functions on loading"),
    ("lazy", "", ("bind_now", False), "Bind each on its first call"),
    ("defs", "", ("allow_undefined", False), "Refuse undefined symbols in a shared library too"),
    ("undefs", "", ("allow_undefined", True), "Accept undefined symbols"),
    ("muldefs", "", ("allow_multiple_definitions", True), "Take the first of two definitions"),
    ("execstack", "", ("executable_stack", True), "Make the stack executable"),
    ("noexecstack", "", ("executable_stack", False), "Do not, whatever the inputs ask"),
    ("wxneeded", "", _keyword("wxneeded"), "Add PT_OPENBSD_WXNEEDED, which allows memory that is writable and executable"),
    ("stack-size", "N", ("stack_size", int), "Record a stack size in PT_GNU_STACK"),
    ("text", "", ("text_relocations", False), "Refuse dynamic relocations in read-only sections"),
    ("notext textoff", "", ("text_relocations", True), "Accept them without a warning"),
    ("pack-relative-relocs", "", ("pack_relative", True), "Store relative relocations as bitmaps, in .relr.dyn"),
    ("nopack-relative-relocs", "", ("pack_relative", False), "Do not"),
    ("nocopyreloc", "", ("copy_relocations", False), "Refuse to copy a library's data into the program"),
    ("copyreloc", "", ("copy_relocations", True), "Allow that"),
    ("rodynamic", "", ("read_only_dynamic", True), "Make .dynamic read-only, with no DT_DEBUG"),
    ("nosectionheader", "", ("section_headers", False), "Write only what is loaded, with no section headers"),
    ("sectionheader", "", ("section_headers", True), "Write them"),
    ("dynamic-undefined-weak", "", ("dynamic_undefined_weak", True), "Look undefined weak symbols up on loading"),
    ("nodynamic-undefined-weak", "", ("dynamic_undefined_weak", False), "Make them 0"),
    ("separate-code separate-loadable-segments", "", ("separate_code", True), "Keep code in pages of its own"),
    ("noseparate-code", "", ("separate_code", False), "Let code share pages with read-only data"),
    ("max-page-size", "N", _page_size("max_page_size"), "Align segments to N"),
    ("common-page-size", "N", _page_size("common_page_size"), "The value of CONSTANT(COMMONPAGESIZE)"),
    ("keep-text-section-prefix", "", ("keeps_text_prefixes", True), "Give .text.hot, .text.unlikely and their like output sections of their own"),
    ("nokeep-text-section-prefix", "", ("keeps_text_prefixes", False), "Put them in .text"),
    ("start-stop-gc", "", ("start_stop_gc", True), "__start_ and __stop_ symbols keep nothing alive"),
    ("nostart-stop-gc", "", ("start_stop_gc", False), "They keep their sections alive"),
    ("start-stop-visibility", "KIND", ("start_stop_visibility", ("default", "internal", "hidden", "protected")), "Make them default, internal, hidden or protected"),
    ("dead-reloc-in-nonalloc", "GLOB=N", _tombstone, "In these sections, if not loaded, give dropped code the address N"),
    ("origin", "", _keyword("origin"), "Set DF_ORIGIN"),
    ("global", "", _keyword("global"), "Set DF_1_GLOBAL"),
    ("globalaudit", "", _keyword("globalaudit"), "Set DF_1_GLOBAUDIT"),
    ("loadfltr", "", _keyword("loadfltr"), "Set DF_1_LOADFLTR"),
    ("nodelete", "", _keyword("nodelete"), "Set DF_1_NODELETE"),
    ("nodlopen", "", _keyword("nodlopen"), "Set DF_1_NOOPEN"),
    ("nodump", "", _keyword("nodump"), "Set DF_1_NODUMP"),
    ("initfirst", "", _keyword("initfirst"), "Set DF_1_INITFIRST"),
    ("interpose", "", _keyword("interpose"), "Set DF_1_INTERPOSE"),
    ("nodefaultlib", "", _keyword("nodefaultlib"), "Set DF_1_NODEFLIB"),
    ("ibt", "", _keyword("ibt"), "x86: mark the output as ready for branch tracking"),
    ("ibtplt", "", _keyword("ibtplt"), "x86: make the PLT ready for it"),
    ("shstk", "", _keyword("shstk"), "x86: mark the output as ready for a shadow stack"),
    ("retpolineplt", "", _keyword("retpolineplt"), "x86: make the PLT jump by returning, against Spectre. It then has no unwind records, and the output no CET marks"),
    ("ifunc-noplt", "", ("ifunc_plt", False), "x86: leave each use of a global IFUNC for the loader to relocate, as FreeBSD's kernel does. It goes with -z notext"),
    ("cet-report", "LEVEL", ("cet_report", ("none", "warning", "error")), "x86: for inputs not ready for both: none, warning or error"),
    *((f"x86-64-{level}", "", _keyword(f"x86-64-{level}"), "x86-64: have the loader require this level of the processor") for level in ("baseline", "v2", "v3", "v4")),
    ("force-bti", "", _keyword("force-bti"), "AArch64: mark the output as ready for BTI, and warn of inputs that are not"),
    ("bti-report", "LEVEL", ("bti_report", ("none", "warning", "error")), "AArch64: for such inputs: none, warning or error"),
    ("pac-plt", "", _keyword("pac-plt"), "AArch64: make the PLT authenticate the addresses it loads"),
    ("nokeep-memory", "", IGNORED, "No effect: the output is always streamed"),
    ("noextern-protected-data nounique nounique-symbol nomemory-seal", "", IGNORED, "No effect: that is always so"),
    ("combreloc nocombreloc", "", IGNORED, "No effect: only the rules of a script divide the dynamic relocations"),
    ("nomark-plt", "", IGNORED, "No effect: the PLT is never marked"),
]
# fmt: on
