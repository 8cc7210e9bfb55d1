"""The options with which large builds choose their inputs."""

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

START = '.section .note.GNU-stack, ""; .text; .globl _start; _start: '


def archive(name, **sources):
    run("ar", "rc", name, *(compile_(f"{key}.c", text) for key, text in sources.items()))
    return name


def library(name, source, *words):
    drive("-shared", "-fPIC", write(f"{name}.c", source), *words, output=f"lib{name}.so")
    return f"./lib{name}.so"


@pytest.mark.parametrize("order", [1, -1])
def test_a_glob_takes_members_and_keeps_them(order):
    members = archive("a.a", a="int hook_a = 1;", b="int hook_b = 2;", c="int other = 3;")
    main = compile_("m.c", "int hook_m = 1, spare = 1; void _start(void) {}", "-fdata-sections")
    ld(*[main, members][::order], "--undefined-glob=hook_*", "--gc-sections", "-o", "out")
    names = {"hook_a", "hook_b", "hook_m", "other", "spare"}
    assert names & Elf().symbols.keys() == {"hook_a", "hook_b", "hook_m"}
    assert "never closed" in ld(main, "--undefined-glob=hook_[ab", status=1).stderr


def test_a_backward_reference_is_reported_just_where_gnu_ld_fails():
    early = archive("early.a", a="int a(void) { return 1; }")
    late = archive("late.a", b="int a(void); int b(void) { return a(); }")
    main = compile_("m.s", START + "call b")
    for words in ([early, late], [late, early], [early, late, early], ["-(", early, late, "-)"]):
        said = ld("--warn-backrefs", main, *words).stderr
        assert bool(said) == bool(run("ld.bfd", main, *words, status=None).returncode)
    said = ld("--warn-backrefs", "--fatal-warnings", main, early, late, status=1).stderr
    assert "late.a(b.o): a is defined by early.a(a.o)" in said
    assert not ld("--warn-backrefs", "--warn-backrefs-exclude=early*", main, early, late).stderr


@pytest.mark.parametrize("kind", ["-pie", "-shared"])
def test_the_libraries_that_a_library_needs_are_copied_if_they_are_used(kind):
    link = "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN"
    library("deep", "int deep(void) { return 42; }")
    library("idle", "int idle;")
    library("mid", "int mid;", *link, "-ldeep", "-lidle")
    top = library("top", "int top;", *link, "-lmid")
    main = compile_("m.c", "int deep(void); int main() { return deep(); }", "-fPIC")
    words = [kind, main, *link, "-Wl,-z,defs,--copy-dt-needed-entries", top]
    drive(*words)
    run("gcc", *words, "-o", "gnu")
    ours, theirs = ([tag.needed for tag in Elf(name).tags("DT_NEEDED")] for name in ("out", "gnu"))
    assert sorted(ours) == sorted(theirs) == [top, "libc.so.6", "libdeep.so"]
    if kind == "-pie":
        run("./out", status=42)
    drive(*words[:-2], top, words[-2], status=1)  # It holds only for later libraries.


def test_a_librarys_library_is_found_in_the_build_folder():
    library("base", "int base(void) { return 21; }")
    library("full", "int base(void); int full(void) { return base(); }", "-L.", "-lbase")
    library("user", "int base(void); int user(void) { return base(); }")
    main = write("m.c", "int full(void), user(void); int main() { return full() + user(); }")
    assert not drive(main, "-L.", "-lfull", "-luser").stderr
    run("./out", env={"LD_LIBRARY_PATH": "."}, status=42)


def test_a_whole_archive_that_is_named_twice_is_linked_twice():
    members, main = archive("a.a", a="int a = 1;"), compile_("m.s", START)
    said = ld(main, "--whole-archive", members, members, status=1).stderr
    assert "duplicate symbol: a" in said


@pytest.mark.parametrize("root", ["root", "root/"])
@pytest.mark.parametrize("folder", ["=lib", "=/lib", "$SYSROOTlib"])
def test_a_folder_in_the_sysroot(root, folder):
    write("root/lib/liba.a", "a = 1;")
    ld(compile_("m.s", START + "call a"), f"--sysroot={root}", f"-L{folder}", "-la", "-o", "out")
    assert Elf().address("a") == 1


def test_an_output_can_be_forced():
    first = compile_("a.s", START + "call absent; .byte far")
    words = [
        first,
        compile_("b.s", START),
        "--defsym=far=300",
        "--require-defined=gone",
        "-o",
        "out",
    ]
    said = ld(*words, "--noinhibit-exec").stderr
    assert said.count("warning:") == 4
    assert "_start" in Elf().symbols
    ld(*words, "--noinhibit-exec", "--fatal-warnings", status=1)


def test_an_optional_object_for_another_machine_is_refused():
    other = compile_("b.s", "", compiler="aarch64-linux-gnu-gcc-12")
    said = ld(compile_("m.s", START), "--start-lib", other, "--end-lib", status=1).stderr
    assert "b.o: built for" in said
