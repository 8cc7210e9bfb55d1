"""Which definition a name gets, and what is exported."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, drive, ld, write
from support import run

import fitlink

MAIN = "extern int value; int main() { return value; }"


def exported(path="out"):
    symbols = Elf(path).dynamic_symbols
    return {name for name, symbol in symbols.items() if symbol["st_shndx"] != "SHN_UNDEF"}


def needed():
    return [tag.needed for tag in Elf().tags("DT_NEEDED")]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("__attribute__((weak)) int value = 1;", "int value = 2;", 2),
        ("int value = 1;", "__attribute__((weak)) int value = 2;", 1),
        ("__attribute__((weak)) int value = 1;", "__attribute__((weak)) int value = 2;", 1),
        ("int value;", "int value = 2;", 2),
        ("__attribute__((weak)) int value = 1;", "int value;", 0),
    ],
)
def test_precedence(first, second, expected):
    drive("-fcommon", write("m.c", MAIN), write("a.c", first), write("b.c", second))
    run("./out", status=expected)


def test_commons_take_the_largest_size_and_alignment():
    files = compile_("a.s", ".comm c, 8, 64"), compile_("b.s", ".comm c, 100, 4")
    ld("-shared", *files, "-o", "out")
    assert (Elf().symbols["c"]["st_size"], Elf().address("c") % 64) == (100, 0)


@pytest.mark.parametrize("kind", ["-static", "-static-pie", "-no-pie", "-pie"])
def test_an_undefined_weak_symbol_is_null(kind):
    source = "extern int x __attribute__((weak)); void f(void) __attribute__((weak));"
    drive(write("a.c", source + "int main() { if (f) f(); return &x != 0; }"), kind)
    run("./out")


def test_one_copy_of_an_inline_function_is_kept():
    source = "inline int count() { static int n; return ++n; } int NAME() { return count(); }"
    files = [compile_(f"{n}.cc", source.replace("NAME", n), "-g") for n in "fg"]
    drive(*files, write("m.cc", "int f(), g(); int main() { f(); return g(); }"), compiler="g++")
    run("./out", status=2)


def test_the_most_restrictive_visibility_wins():
    definitions = compile_("a.c", "int shown = 1, concealed = 2;", "-fPIC")
    reference = compile_("b.s", ".hidden concealed\n.data\n.quad concealed")
    ld("-shared", definitions, reference, "-o", "out")
    assert exported() == {"shown"}


@pytest.mark.parametrize(
    ("flag", "expected"), [("-Bno-symbolic", 22), ("-Bsymbolic-functions", 21), ("-Bsymbolic", 11)]
)
def test_interposition(flag, expected):
    library = "int data = 10; int code(void) { return 1; } int ask(void) { return data + code(); }"
    drive(write("l.c", library), "-fPIC", "-shared", f"-Wl,{flag}", output="libl.so")
    main = "int data = 20; int code(void) { return 2; } int ask(void); int main() { return ask(); }"
    drive(write("m.c", main), "./libl.so")
    run("./out", status=expected)


def test_export_dynamic():
    drive(write("a.c", "int extra; int main() {}"))
    assert "extra" not in exported()
    drive("a.c", "-rdynamic")
    assert "extra" in exported()


def test_as_needed():
    for name in ("used", "idle"):
        drive(write("l.c", f"int {name};"), "-shared", output=f"lib{name}.so")
    write("m.c", "extern int used; int main() { return used; }")
    drive("m.c", "-L.", "-Wl,--as-needed", "-lused", "-lidle")
    assert needed() == ["libused.so", "libc.so.6"]
    drive("m.c", "-L.", "-Wl,--no-as-needed", "-lused", "-lidle")
    assert needed() == ["libused.so", "libidle.so", "libc.so.6"]


def test_version_scripts_hide_and_version():
    source = (
        'extern "C" { int api_one, api_two, secret; } namespace n { void f(int) {} void g() {} }'
    )
    script = 'V1 { global: api_*; extern "C++" { "n::f(int)"; }; local: *; }; V2 { api_two; } V1;'
    drive(write("a.cc", source), "-shared", "-fPIC", f"-Wl,--version-script={write('v', script)}")
    shown = run("nm", "-D", "--defined-only", "out").stdout.split()[2::3]
    assert sorted(shown) == ["V1", "V2", "_ZN1n1fEi@@V1", "api_one@@V1", "api_two@@V2"]


def test_a_program_keeps_the_version_that_it_was_linked_with():
    def build(source, script):
        flag = f"-Wl,--version-script={write('v', script)}"
        drive(write("l.c", source), "-shared", "-fPIC", flag, output="libl.so")

    build("int f(void) { return 1; }", "V1 { f; };")
    drive(write("m.c", "int f(void); int main() { return f(); }"), "./libl.so", output="old")
    both = """int a(void) { return 1; } int b(void) { return 2; }
        __asm__(".symver a, f@V1; .symver b, f@@V2");"""
    build(both, "V1 { local: a; b; }; V2 {} V1;")
    drive("m.c", "./libl.so", output="new")
    run("./old", status=1)
    run("./new", status=2)


@pytest.mark.parametrize("flags", [[], ["-Wl,--gc-sections"], ["-flto"]])
def test_a_script_defines_an_old_version(flags):
    library = ("-shared", "-fPIC", "-Wl,--version-script=v")
    write("v", "V1 { f; local: *; };")
    drive(write("l.c", "int f(void) { return 1; }"), *library, output="libl.so")
    drive(write("m.c", "int f(void); int main() { return f(); }"), "./libl.so", output="old")
    write("l.c", "int kept(void) { return 5; }")
    drive("l.c", write("old.lds", '"f@V1" = kept;'), *library, *flags, output="libl.so")
    run("./old", status=5)
    assert " f@V1\n" in run("nm", "-D", "libl.so").stdout


def test_a_script_cannot_define_a_default_version():
    code = compile_("l.c", "int kept(void) { return 5; }")
    said = ld("-shared", code, write("new.lds", '"f@@V1" = kept;'), "-o", "out", status=1).stderr
    assert "a script cannot assign f@@V1" in said


def test_wrap_and_defsym():
    source = """int f(void), __real_f(void), alias(void);
        int __wrap_f(void) { return __real_f() + 10; } int main() { return f() + alias(); }"""
    other = write("b.c", "int f(void) { return 1; } int g(void) { return 100; }")
    drive(write("a.c", source), other, "-Wl,--wrap=f,--defsym=alias=g")
    run("./out", status=111)


@pytest.mark.parametrize("flags", ["rcs", "rcsT", "rcS"], ids=["plain", "thin", "no index"])
def test_archives_give_only_what_is_wanted(flags):
    members = compile_("sub/a.c", "int value = 7;"), compile_("sub/b.c", "int spare;")
    run("ar", flags, "libx.a", *members)
    drive("-L.", "-lx", write("m.c", MAIN))  # A backward reference.
    run("./out", status=7)
    assert "spare" not in Elf().symbols
    drive("m.c", "-Wl,--whole-archive", "libx.a", "-Wl,--no-whole-archive")
    assert "spare" in Elf().symbols


def test_a_text_file_stands_for_libraries():
    run("ar", "rcs", "real.a", compile_("a.c", "int value = 7;"))
    write("libx.so", "/* A stand-in. */\nGROUP ( real.a AS_NEEDED ( -lm ) )\n")
    drive(write("m.c", MAIN), "-L.", "-lx")
    run("./out", status=7)
    assert needed() == ["libc.so.6"]


NAMES = [f"s{n}" for n in range(7)]
MEMBER = st.dictionaries(
    st.sampled_from(NAMES),
    st.sampled_from(["use", "use", "weak use", "define", "weak", "common"]),
    max_size=4,
)


def assembly(number, uses):
    forms = {
        "use": ".quad {0}",
        "weak use": ".weak {0}\n.quad {0}",
        "define": ".globl {0}\n{0}: .quad {1}",
        "weak": ".weak {0}\n{0}: .quad {1}",
        "common": ".comm {0}, 8, 8",
    }
    lines = [forms[how].format(name, number) for name, how in uses.items()]
    return "\n".join([".data", f"member{number}: .quad 0", *lines])


@settings(max_examples=40)
@given(MEMBER, st.lists(st.lists(MEMBER, min_size=1, max_size=4), min_size=1, max_size=3))
def test_members_are_chosen_and_ordered_as_by_gnu_ld(main, archives):
    words = ["-e0", "-z", "muldefs", "--unresolved-symbols=ignore-all"]
    words += [compile_("main.s", assembly(0, main)), "--start-group"]
    for a, members in enumerate(archives, 1):
        files = [compile_(f"{m}.s", assembly(10 * a + m, uses)) for m, uses in enumerate(members)]
        if os.path.exists(f"{a}.a"):
            os.remove(f"{a}.a")
        run("ar", "rcs", f"{a}.a", *files)
        words.append(f"{a}.a")
    words.append("--end-group")
    run("ld", *words, "-o", "theirs")

    def meaning(elf):
        defined = [name for name, s in elf.symbols.items() if s["st_shndx"] != "SHN_UNDEF"]
        members = sorted((name for name in defined if name.startswith("member")), key=elf.address)
        data = elf.sections[".data"]
        end = data["sh_addr"] + data["sh_size"]
        winners = {
            n: elf.read(elf.address(n), 8) for n in NAMES if n in defined and elf.address(n) < end
        }
        return members, winners

    assert meaning(Elf(fitlink.link(args=words).image)) == meaning(Elf("theirs"))


@pytest.mark.parametrize(
    ("command", "options", "is_named"),
    [("", [], False), ("ENTRY(_start)", [], True), ("", ["-e", "_start"], True)],
)
def test_a_missing_entry_is_warned_of_if_it_was_named(command, options, is_named):
    script = write("a.ld", command + " SECTIONS { .text : { *(.text) } }")
    result = ld(compile_("a.s", "nop"), "-T", script, *options)
    assert ("cannot find the entry symbol _start" in result.stderr) == is_named


@pytest.mark.parametrize("number", ["64", "0x40", "0100"])
def test_an_entry_may_be_a_number_as_c_spells_it(number):
    ld(compile_("a.s", "nop"), "-e", number, "-o", "out")
    assert Elf().file["e_entry"] == 64
