"""References that no value known to the link would satisfy, and the bounds of sections."""

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("call rom@PLT", "-pie --defsym=rom=0x1000", "cannot be used in this executable"),
        ("call rom@PLT; .hidden rom", "-shared --defsym=rom=0x1000", "cannot be used in a shared"),
        (".data; .quad own; .hidden own", "-shared --warn-unresolved-symbols", "undefined hidden"),
    ],
)
def test_refusals(source, options, message):
    words = [compile_("a.s", ".globl _start; _start: " + source), *options.split()]
    assert message in ld(*words, "-o", "out", status=1).stderr


@pytest.mark.parametrize(
    ("source", "table"),
    [("add f@gotpcrel(%rip), %rax", ".got"), ("call f", ".plt"), ("call f", ".got.plt")],
)
def test_a_table_may_be_discarded_only_if_nothing_needs_it(source, table):
    script = write("a.ld", f"SECTIONS {{ /DISCARD/ : {{ *({table}) }} }}")
    ld(compile_("a.s", "ret"), "-T", script, "-e0", "-o", "out")
    needy = compile_("a.s", f".type f, @gnu_indirect_function; f: {source}")
    words = [needy, "-T", script, "-e0", "-o", "out"]
    assert f"took {table}, which" in ld(*words, status=1).stderr


TABLE = '__attribute__((section("table"), used)) static int entry = 42;'


@pytest.mark.parametrize(
    ("script", "is_exported"),
    [("{ *; };", True), ("{ local: *; };", False), ("V { __st*; };", True)],
)
def test_a_library_exports_its_bounds_unless_they_are_local(script, is_exported):
    source = TABLE + "extern int __start_table[]; int *first = __start_table;"
    words = [
        "-shared",
        compile_("a.c", source, "-fPIC"),
        "--version-script",
        write("a.map", script),
    ]
    ld(*words, "-o", "out")
    run("ld.bfd", *words, "-o", "gnu")
    ours, theirs = (run("nm", "-Dj", name).stdout for name in ("out", "gnu"))
    assert ours == theirs
    assert ("__start_table" in Elf().dynamic_symbols) == is_exported


def test_a_library_finds_the_bounds_of_the_programs_section():
    source = "extern int __start_table[]; int first(void) { return __start_table[0]; }"
    drive("-shared", compile_("a.c", source, "-fPIC"), output="liba.so")
    drive(
        compile_("main.c", TABLE + "int first(void); int main() { return first(); }"), "./liba.so"
    )
    run("./out", status=42)
