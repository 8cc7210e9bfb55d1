"""-r on x86-64. GNU ld and lld do the final links, so that they judge the objects."""

import os
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, linker_folder, write
from support import run

import fitlink

FINAL = {"gnu": [], "lld": ["-fuse-ld=lld", "-B/usr/lib/llvm-22/bin"], "fitlink": None}
SHARED = """
extern "C" int printf(const char *, ...);
struct Guard { ~Guard() { printf("unwound "); } };
inline int &counter() { static int value; return value; }
template <int N> __attribute__((noinline)) int raise() { Guard guard; ++counter(); throw N; }
template <int N> int caught() { try { return raise<N>(); } catch (int n) { return n; } }
#define NOTED 1
"""


def join(*arguments, output="joined.o"):
    linked = fitlink.link(args=["-r", *arguments], output=output)
    assert linked.warnings == []
    return Elf(output)


def refusal(*arguments):
    with pytest.raises(fitlink.LinkError) as failure:
        fitlink.link(args=["-r", *arguments])
    return str(failure.value)


def outcome(*objects, linker="gnu", compiler="gcc", status=0):
    flags = FINAL[linker] if FINAL[linker] is not None else [f"-B{linker_folder()}"]
    assert run(compiler, *flags, *objects, "-o", "out").stderr == ""
    return run("./out", status=status).stdout


def groups(elf):
    """The members' names, by the signature of their group."""
    found = {}
    for section in elf.file.iter_sections("SHT_GROUP"):
        words = memoryview(section.data()).cast("I")
        signature = elf.sections[".symtab"].get_symbol(section["sh_info"]).name
        assert signature not in found
        found[signature] = sorted(elf.file.get_section(index).name for index in words[1:])
    return found


def described(symbol):
    return symbol["st_info"]["bind"], symbol["st_info"]["type"], symbol["st_other"]["visibility"]


@pytest.mark.parametrize(("compiler", "flags"), [("g++", ["-g3"]), ("clang++-22", ["-g", "-gz"])])
def test_cxx_keeps_its_groups_unwind_tables_and_debug_information(compiler, flags):
    write("shared.h", SHARED)
    bodies = {
        "a": "int a() { return caught<1>() + caught<2>(); }",
        "b": "thread_local int local = 4; int b() { return caught<2>() + caught<3>() + local; }",
        "main": 'int a(), b(); int main() { int n = a() + b() + caught<1>(); printf("%d %d", n, counter()); }',  # noqa: E501
    }
    a, b, main = (
        compile_(f"{name}.cc", f'#include "shared.h"\n{body}', *flags, compiler=compiler)
        for name, body in bodies.items()
    )
    joined = join(a, b)
    run("ld", "-r", a, b, "-o", "theirs.o")
    assert groups(joined) == groups(Elf("theirs.o"))
    for linker in FINAL:
        for order in (["joined.o", main], [main, "joined.o"]):
            assert outcome(*order, linker=linker, compiler="g++") == "unwound " * 5 + "13 5"
        addresses = [f"{Elf().address(name):#x}" for name in ("_Z1av", "_Z1bv")]
        places = run("addr2line", "-s", "-e", "out", *addresses).stdout.split()
        assert places == ["a.cc:2", "b.cc:2"]


def test_joining_again_changes_nothing():
    write("shared.h", SHARED)
    join(compile_("a.cc", '#include "shared.h"\nint a() { return caught<1>(); }', "-g"))
    join("joined.o", output="twice.o")
    join("twice.o", output="thrice.o")
    assert Path("twice.o").read_bytes() == Path("thrice.o").read_bytes()
    assert not os.access("joined.o", os.X_OK)


def test_symbols_are_left_for_the_final_link_to_judge():
    a = compile_(
        "a.s",
        """.globl hidden, strong, guarded, fixed; .hidden hidden, unknown; .protected guarded
        .weak maybe, beaten, needed; .type indirect, @gnu_indirect_function; .globl indirect
        hidden: guarded: beaten: indirect: call maybe; call needed; call strong; call unknown
        fixed = 0x1234; .comm shared, 4, 4; .largecomm large, 8, 8
        .section .tbss, "awT", @nobits; .zero 8; .globl local; .type local, @tls_object; local:""",
    )
    b = compile_("b.s", ".globl beaten; nop; beaten: call needed; .comm shared, 24, 16")
    ours = join(a, b, "-u", "asked")
    run("ld", "-r", a, b, "-u", "asked", "-o", "theirs.o")
    theirs = Elf("theirs.o")
    assert ours.file["e_type"] == "ET_REL"
    assert ours.file["e_ident"]["EI_OSABI"] == "ELFOSABI_LINUX"
    assert ours.symbols.keys() == theirs.symbols.keys()
    for name, symbol in theirs.symbols.items():
        assert described(ours.symbols[name]) == described(symbol), name
        for field in ("st_value", "st_size"):
            assert ours.symbols[name][field] == symbol[field], name
    for name in ("shared", "large", "fixed", "maybe"):
        assert ours.symbols[name]["st_shndx"] == theirs.symbols[name]["st_shndx"]


@pytest.mark.parametrize("how", [["-d"], ["-T", "force.ld"]])
def test_commons_can_be_allocated(how):
    write("force.ld", "FORCE_COMMON_ALLOCATION")
    a = compile_(
        "a.c", "int shared; int own = 0; int main() { return shared++ + own; }", "-fcommon"
    )
    elf = join(a, *how)
    assert elf.file.get_section(elf.symbols["shared"]["st_shndx"]).name == ".bss"
    assert [each["sh_size"] for each in elf.file.iter_sections("SHT_NOBITS")] == [8]
    outcome("joined.o")


def test_versions_stay_in_the_names():
    source = """int old(void) { return 1; } int new(void) { return 2; }
        __asm__(".symver old, f@V1; .symver new, f@@V2");"""
    user = compile_("b.c", "int f(void); int g(void) { return f(); }", "-fPIC")
    assert {"f@V1", "f@@V2"} <= join(user, compile_("a.c", source, "-fPIC")).symbols.keys()
    write("versions", "V1 { local: old; new; }; V2 { g; } V1;")
    run("gcc", "-shared", "joined.o", "-Wl,--version-script=versions", "-o", "libf.so")
    main = compile_("main.c", "int f(void), g(void); int main() { return 10 * f() + g(); }")
    outcome(main, "./libf.so", status=22)


def test_a_script_joins_sorts_discards_and_defines():
    source = """#define ROW(n) __attribute__((section(".row." #n), used)) static int row##n = n;
        ROW(A) ROW(B) __attribute__((section(".junk"))) int junk = 1;"""
    rows = [
        compile_(f"{name}.c", source.replace("junk =", f"junk_{name} ="), *defines)
        for name, defines in (("a", ["-DA=3", "-DB=1"]), ("b", ["-DA=2", "-DB=4"]))
    ]
    main = """extern int first[], last[], word; int alias(void); int pad(void) { return 0; }
        int real(void) { return 7; } int printf(const char *, ...);
        int main() { for (int *p = first; p < last; p++) printf("%d", *p);
                     printf(" %d %d", word, alias()); }"""
    script = """SECTIONS {
        .head 0x100 : { word = .; LONG(42) }
        .rows : { first = .; *(SORT(.row.*)) last = .; }
        /DISCARD/ : { *(.junk) }
    } alias = real;"""
    arguments = [*rows, compile_("main.c", main), "-T", write("join.ld", script)]
    ours = join(*arguments)
    run("ld", "-r", *arguments, "-o", "theirs.o")
    assert outcome("joined.o") == outcome("theirs.o") == "3214 42 7"
    assert ".junk" not in ours.sections
    assert ours.sections[".head"]["sh_addr"] == 0x100


@pytest.mark.parametrize("dissolve", [False, True])
def test_a_script_takes_members_of_groups_only_when_told_to(dissolve):
    a = compile_("a.cc", "inline int f() { return 3; } int main() { return f(); }")
    script = write("join.ld", "SECTIONS { .text 0 : { *(.text .text.*) } }")
    elf = join(a, "-T", script, *["--force-group-allocation"] * dissolve)
    assert groups(elf) == ({} if dissolve else {"_Z1fv": [".text._Z1fv"]})
    assert (".text._Z1fv" in elf.sections) != dissolve
    outcome("joined.o", status=3)


def test_insert_finds_the_usual_sections():
    a = compile_("a.s", '.section .one, "a"; .byte 1; .section .two, "a"; .byte 2; .text; ret')
    script = write("join.ld", "SECTIONS { .both : { *(.two) *(.one) } } INSERT AFTER .text")
    assert join(a, "-T", script).sections[".both"].data() == b"\2\1"


def test_garbage_collection_keeps_or_drops_whole_groups():
    a = compile_(
        "a.s",
        """.globl start, used, beside, unused; .section .text.start, "ax"; start: call used
        .section .text.used, "axG", @progbits, used, comdat; used: ret
        .section .text.beside, "axG", @progbits, used, comdat; beside: call needed
        .section .text.unused, "axG", @progbits, unused, comdat; unused: call missing
        .section .debug_unused, "G", @progbits, unused, comdat; .quad unused""",
    )
    elf = join(a, "--gc-sections", "-u", "start")
    assert groups(elf) == {"used": [".rela.text.beside", ".text.beside", ".text.used"]}
    assert elf.symbols.keys() == {"start", "used", "beside", "needed"}
    assert "needs a symbol to keep" in refusal(a, "--gc-sections")


def test_stripping_keeps_what_relocations_name():
    source = """int puts(const char *); static int hidden(void) { return puts("text"); }
        int main() { return hidden() < 0; }"""
    elf = join(compile_("a.c", source, "-g", "-O1", "-fno-inline"), "-s")
    assert elf.symbols.keys() == {"main", "puts", ".LC0"}
    assert ".debug_info" not in elf.sections
    assert outcome("joined.o") == "text\n"


def test_sections_that_only_a_final_link_acts_on_survive():
    a = compile_(
        "a.s",
        """.section .extra, "e"; .byte 1; .section .gnu.warning.gets; .string "no"
        .section .kept, "aR"; .byte 2; .section .note.GNU-stack, "x", @progbits""",
    )
    b = compile_("b.c", "int f(void) { return 1; }", "-flto", "-ffat-lto-objects")
    c = compile_("c.c", "int g(void); int (*p)(void) = g;", compiler="clang-22")
    sections = join(a, b, c).sections
    assert sections[".extra"]["sh_flags"] == 1 << 31
    assert sections[".kept"]["sh_flags"] == 0x200002
    assert sections[".note.GNU-stack"]["sh_flags"] == 4
    assert ".gnu.warning.gets" in sections
    assert [name for name in sections if "lto" in name or "addrsig" in name] == []
    assert join(a, "-z", "noexecstack").sections[".note.GNU-stack"]["sh_flags"] == 0


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_bytecode_is_compiled_and_no_symbol_is_lost(compiler):
    hidden = '__attribute__((visibility("hidden")))'
    a = compile_(
        "a.c",
        f"int g(void); {hidden} int f(void) {{ return g() + 1; }}",
        "-O2",
        "-flto",
        compiler=compiler,
    )
    b = compile_(
        "b.c", "__attribute__((weak)) int g(void) { return 2; }", "-O2", "-flto", compiler=compiler
    )
    run(compiler, f"-B{linker_folder()}", "-r", "-flto", a, b, "-o", "joined.o")
    main = compile_("main.c", "int f(void), g(void); int main() { return 10 * f() + g(); }")
    outcome(main, "joined.o", status=32)
    outcome(main, "joined.o", compile_("g.c", "int g(void) { return 5; }"), status=65)


def test_more_sections_than_a_header_can_count():
    count = 33_000  # Each with its group, and every tenth with relocations.
    function = '.section .text.f{0}, "axG", @progbits, f{0}, comdat; .globl f{0}; f{0}: {1}; ret'
    lines = [function.format(i, "jmp last" if i % 10 == 9 else "nop") for i in range(count)]
    lines.append(
        f'.section .last, "ax"; last: mov $7, %eax; ret; .globl main; main: jmp f{count - 1}'
    )
    linked = fitlink.link([compile_("a.s", "\n".join(lines), "-Wa,--noexecstack")], args=["-r"])
    assert len(linked.elf.sections) > 2 * count > 0xFF00
    write("joined.o", bytes(linked.image))
    for linker in ("lld", "fitlink"):
        outcome("joined.o", linker=linker, status=7)


@pytest.mark.parametrize("count", range(0xFF00 - 9, 0xFF00 - 2, 2))
def test_section_counts_near_the_limit(count):
    lines = [f'.section .s{i}, "a"' for i in range(count)] + [".globl last; last: .quad last"]
    write("joined.o", bytes(fitlink.link([compile_("a.s", "\n".join(lines))], args=["-r"]).image))
    listing = run("llvm-objdump-22", "-t", "-r", "joined.o")
    assert f".s{count - 1}\t0000000000000000 last" in listing.stdout
    assert listing.stderr == ""


def test_what_cannot_be_done_is_refused():
    a = compile_("a.s", '.globl f; f: call gone; .section .gone, "ax"; gone: ret; .comm c, 4')
    run("gcc", "-shared", compile_("b.c", "int b;"), "-o", "libb.so")
    assert "-r cannot be combined with -shared" in refusal(a, "-shared")
    assert "-r cannot be combined with --icf" in refusal(a, "--icf=all")
    assert "-r cannot be combined with the binary format" in refusal(a, "--oformat=binary")
    assert "libb.so: a shared library cannot" in refusal(a, "-Bdynamic", "libb.so")
    assert "duplicate symbol: f" in refusal(a, a)
    assert "the common symbol c has no address" in refusal(a, "--defsym=d=c")
    discard = write("discard.ld", "SECTIONS { /DISCARD/ : { *(.gone) } }")
    assert "discarded" in ld("-r", a, "-T", discard, "-o", "joined.o", status=1).stderr
    assert not Path("joined.o").exists()


def test_addends_that_do_not_choose_a_place_keep_their_meaning():
    a = compile_(
        "a.s",
        """.data; .long 1; .section .rodata.str, "aMS", @progbits, 1; .string "a", "a"
        .section .rodata.rows, "aM", @progbits, 12; .long 1, 1, 1""",
        "-Wa,--noexecstack",
    )
    b = compile_(
        "b.s",
        """.data; .long 2; .section .rodata.str, "aMS", @progbits, 1; .string "\\x20"
        .section .rodata.rows, "aM", @progbits, 12; .balign 8; .long 8, 8, 8
        .text; .globl main; main: mov 0(%rip), %rax; .reloc . - 4, R_X86_64_GOTPCREL, .data - 4
        mov (%rax), %eax; add 0(%rip), %al; .reloc . - 4, R_X86_64_PC32, .rodata.str - 4; ret""",
        "-Wa,--noexecstack",
    )
    sections = join(a, b).file.iter_sections()
    assert [each["sh_size"] for each in sections if each.name == ".rodata.rows"] == [12, 12]
    for linker in FINAL:
        outcome("joined.o", linker=linker, status=34)


def test_the_map_says_where_each_input_went():
    objects = [compile_(f"{name}.s", f".data; .globl {name}; {name}: .long 1") for name in "ab"]
    join(*objects, "-Map=joined.map")
    rows = [line.split() for line in Path("joined.map").read_text().splitlines()]
    four, zero = f"{4:#018x}", f"{0:#018x}"
    for row in ([".data", zero, "0x8"], [".data", four, "0x4", "b.o"], [four, "b"]):
        assert row in rows
