"""Rules that take dynamic relocations by the name of the section that they apply to."""

import pytest
from linking import Elf, compile_, ld, write
from support import run

SOURCE = """.text; entry: mov outside@GOTPCREL(%rip), %rax
    .data; .quad entry, outside; .section .table, "aw"; .quad entry"""
SCRIPT = """SECTIONS {{ .text : {{ *(.text) }} . = ALIGN(4096); .data : {{ *(.data) }}
    .table : {{ *(.table) }} .got : {{ *(.got) }} .dynamic : {{ *(.dynamic) }} {} }}"""


def relocated(path):
    """For each table, the sections that its rows apply to. DT_RELA must span them all."""
    image = Elf(path)
    tables = [each for each in image.sections.values() if each["sh_type"] == "SHT_RELA"]
    assert image.tags("DT_RELA")[0]["d_ptr"] == tables[0]["sh_addr"]
    assert image.tags("DT_RELASZ")[0]["d_val"] == sum(each["sh_size"] for each in tables)
    homes = {
        image.sections[name]["sh_addr"] + offset: name
        for name in (".data", ".table", ".got")
        for offset in range(image.sections[name]["sh_size"])
    }
    return {
        each.name: sorted(homes[row["r_offset"]] for row in each.iter_relocations())
        for each in tables
    }


def link(rules):
    return compile_("a.s", SOURCE), "-shared", "-T", write("a.ld", SCRIPT.format(rules))


@pytest.mark.parametrize(
    "rules",
    [
        ".rela : { *(.rela.data*) *(.rela.got) *(.rela.table) }",
        ".one : { *(.rela.got) } .two : { *(.rela.table) *(.rela.data) }",
        ".one : { *(.rela.data) } .rest : { *(.rela.*) }",
    ],
)
def test_rows_go_where_gnu_ld_puts_them(rules):
    ld(*link(rules), "-o", "out")
    run("ld.bfd", *link(rules), "-znocombreloc", "-o", "theirs")
    assert relocated("out") == relocated("theirs")


def test_symbols_bound_each_rules_rows():
    ld(*link(".rela : { a = .; *(.rela.data) b = .; *(.rela.got) c = .; }"), "-o", "out")
    a, b, c = map(Elf().address, "abc")
    assert (b - a, c - b) == (48, 48)  # The row for .table has no rule, and goes last.
    assert relocated("out") == {".rela": [".data", ".data", ".got", ".table"]}


def test_the_tables_must_be_adjacent():
    rules = ".one : { *(.rela.got) } . += 64; .two : { *(.rela.data) }"
    assert ".one and .two are not adjacent" in ld(*link(rules), "-o", "out", status=1).stderr
