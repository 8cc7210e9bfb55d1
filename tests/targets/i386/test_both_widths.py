"""What i386 and x86-64 share."""

import pytest
from linking import Elf, compile_, drive, ld
from support import run
from targets.i386.tools import GCC, emulate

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


def test_retpolines_rule_out_cet():
    marked = compile_("a.c", "void f(void); void g(void) { f(); }", "-fPIC", "-fcf-protection")
    words = ["-shared", marked, "-o", "out"]
    ld(*words)
    assert ".note.gnu.property" in Elf().sections
    ld(*words, "-zretpolineplt")
    assert ".note.gnu.property" not in Elf().sections
    assert "cannot go with -z shstk" in ld(*words, "-zretpolineplt", "-zshstk", status=1).stderr
