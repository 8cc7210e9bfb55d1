"""What i386 and x86-64 share."""

import pytest
from linking import Elf, compile_, drive, ld
from support import run
from targets.i386.tools import GCC, emulate, word_at

each_width = pytest.mark.parametrize("compiler", [GCC, "gcc"])
HELLO = """
int printf(const char *, ...), puts(const char *);
int main(void) { for (volatile int i = 0; i < 2; i++) printf("%d", i), puts(""); }
"""


def output(compiler):
    return emulate() if compiler == GCC else run("./out").stdout


@each_width
def test_a_static_pie_starts_even_without_relaxation(compiler):
    main = compile_("main.c", HELLO, compiler=compiler)
    drive(main, "-static-pie", "-Wl,--no-relax", compiler=compiler)
    assert output(compiler) == "0\n1\n"


@each_width
@pytest.mark.parametrize("kind", ["-pie", "-no-pie", "-static"])
def test_a_plt_of_retpolines(compiler, kind):
    main = compile_("main.c", HELLO, compiler=compiler)
    drive(main, kind, "-Wl,-z,retpolineplt", compiler=compiler)
    assert output(compiler) == "0\n1\n"
    listing = run("objdump", "-dj.plt", "out").stdout
    assert "jmp    *" not in listing
    assert "lfence" in listing


IFUNC_USES = r"""
int printf(const char *, ...);
static int seven(void) { return 7; }
static void *choose(void) { return seven; }
int chosen(void) __attribute__((ifunc("choose")));
__attribute__((visibility("hidden"))) int unnamed(void) __attribute__((ifunc("choose")));
int jump(void), (*volatile pointer)(void) = chosen;
// glibc knows PC32 and not PLT32, which is what `jmp chosen` would ask for.
__asm__(".text; jump: .byte 0xe9; .long chosen - . - 4");
int main(void) { printf("%d %d %d %d", jump(), pointer(), unnamed(), pointer == seven); }
"""


@each_width
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_the_loader_binds_an_ifunc_that_has_no_plt_entry(compiler, kind):
    main = compile_("main.c", IFUNC_USES, "-fPIC", compiler=compiler)
    drive(main, kind, "-Wl,-z,ifunc-noplt,-z,notext", compiler=compiler)
    assert output(compiler) == "7 7 7 1"
    assert "PC32" in run("readelf", "-rW", "out").stdout


@each_width
def test_ifunc_noplt_passes_on_the_relocations_that_lld_does(compiler):
    source = ".type f, @gnu_indirect_function; .globl f, _start; f: ret\n"
    source += "_start: call f@PLT; call f@PLT; mov $f, %eax"
    words = [compile_("a.s", source, compiler=compiler), "-zifunc-noplt", "-znotext", "-E"]
    library = compile_("b.s", "", compiler=compiler)
    ld("-shared", library, "-o", "b.so")

    def facts():
        elf = Elf()
        start, table = elf.address("_start"), elf.file.get_section_by_name(".dynsym")
        rows = (elf.sections.get(".rela.dyn") or elf.sections[".rel.dyn"]).iter_relocations()
        return sorted(
            (
                row["r_offset"] - start,
                row["r_info_type"],
                table.get_symbol(row["r_info_sym"]).name,
                row["r_addend"] if row.is_RELA() else word_at(elf, row["r_offset"]),
            )
            for row in rows
        )

    run("ld.lld-22", *words, "b.so", "-o", "out")
    expected = facts()
    ld(*words, "b.so", "-o", "out")
    assert facts() == expected
    assert len(expected) == 3
    assert "needs an output with a dynamic" in ld(*words[:-1], status=1).stderr


def test_retpolines_rule_out_cet():
    marked = compile_("a.c", "void f(void); void g(void) { f(); }", "-fPIC", "-fcf-protection")
    words = ["-shared", marked, "-o", "out"]
    ld(*words)
    assert ".note.gnu.property" in Elf().sections
    ld(*words, "-zretpolineplt")
    assert ".note.gnu.property" not in Elf().sections
    assert "cannot go with -z shstk" in ld(*words, "-zretpolineplt", "-zshstk", status=1).stderr
