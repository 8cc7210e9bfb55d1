"""Options that change which output section an input goes to, its order there, or its access."""

from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder, write
from support import run

HELLO = '#include <stdio.h>\nint main() { puts("hello"); return 42; }'


def contents(prefix):
    found = Elf().file.iter_sections()
    return [
        (each.name, each.data()) for each in found if each.name.startswith(prefix) and each.data()
    ]


@pytest.mark.parametrize("kind", ["-shared", "-r"])
@pytest.mark.parametrize(("option", "name"), [("--unique=.data.x*", ".data.x"), ("--unique", ".x")])
def test_unique_sections(kind, option, name):
    objects = [compile_(f"{each}.s", f'.section {name}, "aw"; .ascii "{each}"') for each in "ab"]
    ld(kind, *objects, option, "-o", "out")
    assert contents(name) == [(name, b"a"), (name, b"b")]


@pytest.mark.parametrize("option", ["--unique", "--unique=*", "--shuffle-sections=3"])
def test_what_works_only_together_stays_together(option):
    entry = '__attribute__((section("table"), used)) static int entry = 21;'
    main = """extern "C" int __start_table[], __stop_table[]; int sum;
    struct S { S() { for (int *p = __start_table; p < __stop_table; p++) sum += *p; } } s;
    int main() { try { throw sum; } catch (int caught) { return caught; } }"""
    drive("-g", write("a.cc", entry), write("b.cc", entry + main), f"-Wl,{option}", compiler="g++")
    run("./out", status=42)


def test_shuffling():
    source = "".join(
        f'.section .data.{each}, "aw"; .ascii "{each}"\n' for each in "abcdefghijklmnop"
    )
    inputs = compile_("a.s", source)

    def order(choice):
        ld("-shared", inputs, f"--shuffle-sections={choice}", "-o", "out")
        return Elf().sections[".data"].data()

    assert order(".data.[a-c]=-1") == b"cbadefghijklmnop"
    assert order("1") == order("*=1") != order("2")
    assert bytes(sorted(order("0"))) == b"abcdefghijklmnop"


def test_orphans_are_shuffled_unless_a_script_fixes_their_order():
    objects = [compile_(f"{each}.s", f'.section table, "aw"; .ascii "{each}"') for each in "abc"]
    ld("-shared", *objects, "--shuffle-sections=-1", "-o", "out")
    assert contents("table") == [("table", b"cba")]
    script = write("a.ld", "SECTIONS { table : { *(SORT_NONE(table)) } }")
    ld("-T", script, *objects, "--shuffle-sections=-1", "-o", "out")
    assert contents("table") == [("table", b"abc")]


def test_execute_only_code():
    drive(write("a.c", HELLO), "-Wl,--execute-only")
    run("./out", status=42)
    assert sorted(each["p_flags"] for each in Elf().segments_of("PT_LOAD")) == [1, 4, 4, 6]
    said = drive("a.c", "-Wl,--execute-only,-z,noseparate-code", status=1).stderr
    assert "code shares a segment with the ELF headers" in said


def test_no_section_headers():
    run("gcc", f"-B{linker_folder()}", "-g", "-Wl,-z,nosectionheader", write("a.c", HELLO))
    run("./a.out", status=42)
    out = Elf("a.out")
    assert not out.sections
    end = max(each["p_offset"] + each["p_filesz"] for each in out.segments)
    assert Path("a.out").stat().st_size <= end + 4  # .bss is aligned.


def test_the_standard_output():
    words = ["-shared", compile_("a.s", "nop"), "-o"]
    ld(*words, "out")
    assert ld(*words, "-", encoding="latin-1").stdout == Path("out").read_text("latin-1")
    assert not Path("-").exists()


@pytest.mark.parametrize(
    ("statement", "size"),
    [("pool = 0x8000;", 1), ("PROVIDE(pool = 0x8000);", 65), ("pool = pool + 1;", 65)],
)
def test_a_common_symbol_that_a_script_places_takes_no_room(statement, size):
    script = write("a.ld", f"SECTIONS {{ .bss : {{ *(COMMON) }} {statement} }}")
    ld(compile_("a.s", ".comm pool, 64, 1; .comm flag, 1, 1"), "-T", script, "-o", "out")
    assert Elf().sections[".bss"]["sh_size"] == size


def test_marks_for_other_systems():
    code = compile_("a.s", ".globl _start; _start: ret")
    ld(code, "--oformat=elf64-x86-64-freebsd", "-zwxneeded", "-o", "out")
    said = run("readelf", "-hlW", "out").stdout
    assert "UNIX - FreeBSD" in said
    assert 0x65A3DBE7.to_bytes(4, "little") in Path("out").read_bytes()[:1024]


def test_a_link_of_nothing_but_addresses():
    code = compile_("a.s", ".globl _start; _start: ret", compiler="aarch64-linux-gnu-gcc-12")
    ld(code, "-o", "rom")
    ld("--just-symbols=rom", "-o", "out")
    assert Elf().file["e_machine"] == "EM_AARCH64"
    assert Elf().address("_start") == Elf("rom").address("_start")


@pytest.mark.parametrize("order", [1, -1])
def test_addresses_of_another_processor_are_refused(order):
    source = ".globl _start; _start: ret"
    ld(compile_("rom.s", source, compiler="aarch64-linux-gnu-gcc-12"), "-o", "rom")
    said = ld(*[compile_("a.s", "call _start"), "-Rrom"][::order], status=1).stderr
    assert "rom: built for 64-bit AArch64, but this link is for 64-bit x86-64" in said


def test_what_has_no_address_is_not_taken_for_one():
    rom = compile_("rom.s", '.section .tdata, "awT"; .globl own; own: .long 1')
    ld(rom, "-o", "rom")
    user = compile_("a.s", ".globl _start; _start: mov %fs:own@tpoff, %eax")
    assert "undefined symbol" in ld(user, "-Rrom", status=1).stderr
    assert "_start has no address" in ld("-R", user, status=1).stderr


def test_an_entry_that_is_an_address_is_no_symbol():
    ld(compile_("a.s", "nop"), "--entry=4096", "-o", "out")
    assert Elf().file["e_entry"] == 4096
    assert "4096" not in Elf().symbols


def test_a_static_program_with_writable_code_finds_its_headers():
    drive("-static", write("a.c", "int main() { return 42; }"), "-Wl,--omagic")
    run("./out", status=42)
    assert [each["p_flags"] for each in Elf().segments_of("PT_LOAD")] == [7]


@pytest.mark.parametrize("name", ["table", ".table.row"])
def test_unique_leaves_a_scripts_bounded_section_whole(name):
    rows = [compile_(f"{each}.s", f'.section {name}, "a"; .ascii "{each}"') for each in "ab"]
    user = compile_("user.s", ".data; .quad __start_table, __stop_table")
    script = write("a.ld", f"SECTIONS {{ table : {{ *({name}) }} }}")
    ld(*rows, user, "-T", script, f"--unique={name}", "-o", "out")
    assert Elf().address("__stop_table") - Elf().address("__start_table") == 2
