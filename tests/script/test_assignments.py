"""The symbols that a script assigns: what they keep alive, and whether they move."""

import pytest
from linking import Elf, compile_, drive, ld, write
from script.board import PROGRAM, agreed, assemble, link, refusal, section
from support import run

LAYOUT = "ENTRY(reset) SECTIONS { .text 0x100 : { *(.text*) *(.rodata*) *(.data* .bss) } }"
SPARE = section(".rodata.spare", 8)
ALIASES = [
    ("", "--defsym=alias=rodataspare"),
    ("", "--defsym=first=rodataspare --defsym=alias=first"),
    ("alias = rodataspare;", ""),
    ("PROVIDE(alias = rodataspare);", ""),
    ("alias = first + 4; first = rodataspare;", ""),
]


@pytest.mark.parametrize(("script", "options"), ALIASES)
def test_an_unused_alias_keeps_nothing(script, options):
    assemble(PROGRAM + SPARE + '.section .rodata.unused,"a"; .word alias')
    elf = Elf(link(LAYOUT + script, "--gc-sections", *options.split()).image)
    assert elf.sections[".text"]["sh_size"] == 4
    assert not {"alias", "first", "rodataspare"} & elf.symbols.keys()


@pytest.mark.parametrize(("script", "options"), ALIASES)
@pytest.mark.parametrize(
    ("code", "use", "words"),
    [
        (".text; .word alias", "", []),
        ("", "", ["-ualias"]),
        ("", "SECTIONS { .table : { LONG(alias) } }", []),
        ("", 'ASSERT(alias, "zero")', []),
    ],
)
def test_a_used_alias_keeps_its_target(script, options, code, use, words):
    assemble(PROGRAM + SPARE + code)
    symbols = link(LAYOUT + script + use, "--gc-sections", *options.split(), *words).symbols
    assert symbols["alias"].address == symbols["rodataspare"].address + 4 * ("+" in script)


def test_an_unused_alias_of_live_code_stays():
    script = LAYOUT + "alias = reset; gone = table; known = DEFINED(gone);"
    symbols = link(script, "--gc-sections").symbols
    assert (symbols["alias"].address, symbols["known"].address) == (0x101, 1)


def test_a_reassigned_symbol_keeps_what_it_was():
    assemble(PROGRAM + ".text; .word table")
    assert link(LAYOUT + "table += 2;", "--gc-sections").symbols["table"].address == 0x10A


def test_an_exported_alias_keeps_its_target():
    source = '__attribute__((visibility("hidden"))) int real(void) { return 42; }'
    ld("-shared", "--gc-sections", "--defsym=main=real", compile_("a.c", source), "-o", "liba.so")
    drive("./liba.so")
    run("./out", status=42)


@pytest.mark.parametrize(
    ("statements", "value"),
    [
        ("PROVIDE(x = 8); x -= 3;", 5),
        ("PROVIDE(x = 8); x = DEFINED(x) ? x : 2;", 8),
        ("PROVIDE(y = 8); x = y; y = 2;", 2),
        ("x = 2; PROVIDE(x = 8);", 2),
        ("PROVIDE(x = 8); x = 2;", 2),
    ],
)
def test_provide_takes_effect_where_it_stands(statements, value):
    assemble(PROGRAM + ".text; .word x")
    assert agreed(LAYOUT + statements).address("x") == value


@pytest.mark.parametrize("statements", ["x -= 0;", "x += 1;", "x = y; y = x;"])
def test_a_symbol_cannot_define_itself(statements):
    assert refusal(LAYOUT + statements).code == "undefined-symbol"


# `first` and `last` bound 40 bytes that start on a page boundary.
NUMBERS = {
    "last - first": 40,
    "later - first": 44,
    "(last - first) / 4": 10,
    "ALIGN(last - first, 16)": 48,
    "__stop_table - __start_table": 40,
    "entries + 8 - first": 8,
    "last & 0xfff": 40,
    "last & (page - 1)": 40,
    "last % 16": 8,
    "DEFINED(first) ? 4 : first": 4,
    "MAX(last - first, 8)": 40,
    "last > first": 1,
    "last - ABSOLUTE(first)": 40,
    "last - fixed": 40,
    "last - LOADADDR(table)": 40,
}
ADDRESSES = {
    "first + 4": 4,
    "last - ABSOLUTE(4)": 36,
    "first + (ABSOLUTE(last) - fixed)": 40,
    "later": 44,
    "first + (last - first)": 40,
    "last - (last - first)": 0,
    "last & ~15": 32,
    "last & ~(page - 1)": 0,
    "(last + 15) / 16 * 16": 48,
    "last >> 4 << 4": 32,
    "ALIGN(last, 16)": 48,
    "MAX(first, last)": 40,
    "ADDR(table) + SIZEOF(table)": 40,
    "__stop_table": 40,
    "DEFINED(nothing) ? 4 : entries": 0,
    "SIZEOF(table) ? first : 0": 0,
}


def link_pie(expressions, **options):
    """A program that prints each expression, and then the address of its table."""
    names = [f"x{number}" for number in range(len(expressions))]
    source = f"""#include <stdio.h>
        __attribute__((section("table"), aligned(4096))) int entries[10] = {{1}};
        extern char {", ".join(name + "[]" for name in [*names, "within"])};
        void *volatile values[] = {{{", ".join(names)}, within, entries}};
        int main(void) {{ for (int i = 0; i < {len(names) + 2}; i++) printf("%p ", values[i]); }}"""
    script = f"""SECTIONS {{
        table : {{ first = .; *(table) last = .; within = ABSOLUTE(last - first) / 4; }}
        page = 4096;
        fixed = ABSOLUTE(first);
        {" ".join(map("{} = {};".format, names, expressions))}
        later = last + 4;
    }} INSERT AFTER .data;"""
    return drive(
        "-pie", compile_("main.c", source, "-fPIE"), "-T", write("a.ld", script), **options
    )


def test_addresses_move_in_a_pie_and_numbers_do_not():
    link_pie([*NUMBERS, *ADDRESSES])
    *values, within, base = (int(word, 16) for word in run("./out").stdout.split())
    expected = NUMBERS | {name: base + offset for name, offset in ADDRESSES.items()}
    assert (dict(zip(expected, values, strict=True)), within) == (expected, 10)


def test_an_offset_into_a_region_does_not_move():
    code = compile_("a.s", ".data; .quad offset; .globl last; last:")
    script = """MEMORY { RAM (rwx) : ORIGIN = 0x1000, LENGTH = 64K }
        SECTIONS { .data : { *(.data) } >RAM  offset = last - ORIGIN(RAM); }"""
    ld("-pie", "--no-dynamic-linker", "-e0", code, "-T", write("a.ld", script), "-oout")
    elf = Elf()
    assert elf.sections[".data"].data() == (elf.address("last") - 0x1000).to_bytes(8, "little")
    assert "RELATIVE" not in run("readelf", "-r", "out").stdout


def test_a_late_choice_of_a_number_is_refused_in_a_pie():
    result = link_pie(["SIZEOF(table) < 32 ? first : 0"], status=1)
    assert "whether x0 is an address or a number depends on the layout" in result.stderr


@pytest.mark.parametrize(("value", "before", "after"), [("3", 2, 3), ("x+1", None, 3)])
def test_the_later_of_a_script_and_defsym_wins(value, before, after):
    script, option = ["-T", write("first.ld", "x = 2;")], f"--defsym=x={value}"
    assert agreed(LAYOUT, *script, option).address("x") == after
    if before:
        assert agreed(LAYOUT, option, *script).address("x") == before


def test_a_dynamic_list_cannot_hide_symbols():
    words = ["-shared", compile_("a.c", "int a;"), "--dynamic-list", write("l", "{ local: *; };")]
    assert "cannot make any local" in ld(*words, "-o", "out", status=1).stderr
