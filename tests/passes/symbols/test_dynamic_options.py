"""Options that decide what the dynamic linker is told."""

import re

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

MAIN = "int main() { return 42; }"


def test_a_list_of_data_binds_only_functions():
    source = "int knob = 1; int part(void) { return 10; } int whole() { return part() + knob; }"
    drive("-shared", "-fPIC", write("k.c", source), "-Wl,--dynamic-list-data", output="libk.so")
    main = "int knob = 2, own, whole(); int part() { return 20; } int main() { return whole(); }"
    drive(write("m.c", main), "./libk.so", "-Wl,--dynamic-list-data")
    run("./out", status=12)
    assert {"own", "main"} & Elf().dynamic_symbols.keys() == {"own"}


@pytest.mark.parametrize("kind", ["cpp-new", "cpp-typeinfo", "data"])
def test_the_built_in_lists_are_those_of_gnu_ld(kind):
    source = """struct S { virtual int f(); }; int S::f() { return 1; } int count;
    void *operator new(unsigned long) { return &count; } void operator delete[](void *) noexcept {}
    int use(char *old) { delete[] old; return (new S)->S::f(); }"""
    words = ["-shared", compile_("a.cc", source, "-fPIC"), f"--dynamic-list-{kind}", "-o"]
    ld(*words, "out")
    run("ld.bfd", *words, "gnu")
    tables = (run("readelf", "-rW", name).stdout for name in ("out", "gnu"))
    ours, theirs = (set(re.findall(r"(\w+) \+ \w+$", table, re.M)) for table in tables)
    assert ours == theirs


def test_auditors():
    words = ["--audit=a", "--audit", "b", "--depaudit=c", "-P", "d", "-zglobalaudit", "-zloadfltr"]
    ld("-shared", compile_("a.s", ""), *words, "-o", "out")
    said = run("readelf", "-d", "out").stdout
    for text in ("Audit library: [a:b]", "audit library: [c:d]", "LOADFLTR GLOBAUDIT"):
        assert text in said


@pytest.mark.parametrize(("attribute", "status"), [("__attribute__((weak))", 42), ("", 1)])
def test_a_version_is_optional_if_all_its_uses_are_weak(attribute, status):
    def release(script):
        source = write(
            "l.c", "int old() { return 42; } int a() { return 2; } int b() { return 3; }"
        )
        script = write("l.map", "L1 { global: old; local: *; };" + script)
        drive("-shared", "-fPIC", source, f"-Wl,--version-script={script}", output="libl.so")

    release("L2 { a; b; } L1;")
    main = f"""int old(); __attribute__((weak)) int a(); {attribute} int b();
    int main() {{ return a ? a() + b() : old(); }}"""
    drive(write("m.c", main), "./libl.so")
    run("./out", status=5)
    release("")
    run("./out", status=status)


@pytest.mark.parametrize("visibility", ["default", "internal", "hidden", "protected"])
def test_the_visibility_of_bounds(visibility):
    source = '.section table, "aw"; .quad __start_table'
    ld("-shared", compile_("a.s", source), f"-zstart-stop-visibility={visibility}", "-o", "out")
    exported = Elf().dynamic_symbols.get("__start_table")
    expected = visibility in ("default", "protected") and f"STV_{visibility.upper()}"
    assert (bool(exported) and exported["st_other"]["visibility"]) == expected


def test_a_read_only_dynamic_section():
    drive(write("m.c", MAIN), "-Wl,-z,rodynamic")
    run("./out", status=42)
    out = Elf()
    [table] = out.segments_of("PT_DYNAMIC")
    [home] = [
        each
        for each in out.segments_of("PT_LOAD")
        if each.section_in_segment(out.sections[".dynamic"])
    ]
    assert table["p_flags"] == home["p_flags"] == 4
    assert not out.tags("DT_DEBUG")


def test_classes_in_a_version_script():
    source = compile_("a.s", ".globl fa, fb, fZ, fC; fa: fb: fZ: fC:")
    ld("-shared", source, "--version-script", write("a.map", r"{ global: f[^\]a-zC]; local: *; };"))
    assert Elf("a.out").dynamic_symbols.keys() == {"fZ"}
    said = ld("-shared", source, "--version-script", write("a.map", "{ f[ab; };"), status=1).stderr
    assert "a.map:1:3: the [ in the pattern f[ab is never closed" in said


@pytest.mark.parametrize("option", ["--unresolved-symbols=ignore-all", "--warn-unresolved-symbols"])
def test_a_program_leaves_an_ignored_symbol_to_the_loader_only_if_it_exports(option):
    main = compile_("m.c", "int late(); int main(int count) { return count > 1 ? late() : 42; }")
    drive(main, f"-Wl,{option},-z,now")
    run("./out", status=42)
    drive(main, f"-Wl,{option},--export-dynamic")
    drive("-shared", write("late.c", "int late() { return 7; }"), output="late.so")
    run("./out", "call", env={"LD_PRELOAD": "./late.so"}, status=7)


@pytest.mark.parametrize("words", [[], ["-Wl,--no-apply-dynamic-relocs"]])
def test_the_size_of_a_librarys_variable_is_found_on_loading(words):
    def release(size):
        drive("-shared", write("l.c", f"char table[{size}] = {{1}};"), output="libl.so")

    release(1)
    sizes = """asm(".data; wide: .quad table@SIZE + 1; narrow: .long table@SIZE");
    asm("last: .long 1; .text");
    extern long wide; extern int narrow, last; int main() { return wide + narrow + last; }"""
    drive(write("m.c", sizes), "-Wl,--no-as-needed", "./libl.so", *words)
    release(20)
    run("./out", status=42)


def test_a_script_can_name_a_copied_variable():
    drive("-shared", write("l.c", "int value = 21;"), output="libl.so")
    main = write("m.c", "extern int value, alias; int main() { return value + alias; }")
    drive("-fno-pie", "-no-pie", main, "./libl.so", "-Wl,--defsym=alias=value")
    run("./out", status=42)
    drive("-pie", "-fPIE", main, "./libl.so", "-Wl,--defsym=alias=value")
    run("./out", status=42)
