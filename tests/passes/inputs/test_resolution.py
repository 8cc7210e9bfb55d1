"""Where a library's symbols meet an object's: commons, copies, versions and IFUNCs."""

import pytest
from linking import Elf, compile_, drive, write
from passes.inputs.building import exit_status, library, program
from support import run


@pytest.mark.parametrize("flags", [[], ["-fPIC"], ["-flto"]])
@pytest.mark.parametrize("library_first", [False, True])
def test_a_library_initialises_a_common_symbol(flags, library_first):
    main = compile_("main.c", "int setting; int main() { return setting; }", "-fcommon", *flags)
    words = [main, library("setting", "int setting = 42;")]
    drive(*flags, *(["-Wl,--no-as-needed", *words[::-1]] if library_first else words))
    assert exit_status() == 42


@pytest.mark.parametrize("attribute", ["", "__attribute__((weak))"])
@pytest.mark.parametrize("script", ["{ *; };", "V1 { *; };"])
def test_a_common_symbol_takes_a_librarys_size_and_alignment(attribute, script):
    source = f"{attribute} _Alignas(256) int block[64]; void fill() {{ block[1] = block[63] = 7; }}"
    block = library("block", source, f"-Wl,--version-script={write('block.map', script)}")
    program("char odd; int block[1], next; int main() { fill(); return next; }", block)
    symbol = Elf().dynamic_symbols["block"]
    assert (exit_status(), symbol["st_size"], symbol["st_value"] % 256) == (0, 256, 0)


@pytest.mark.parametrize("flags", [[], ["-flto"]])
def test_a_common_symbol_that_is_larger_than_a_librarys_variable(flags):
    small = library("small", "int block[1] = {5}, next = 1; int sum() { return *block + next; }")
    source = (
        "int block[64]; int main() { for (int i = 1; i < 64; i++) block[i] = 9; return sum(); }"
    )
    main = compile_("main.c", source, "-fcommon", "-fPIC", *flags)
    drive(*flags, main, small)
    assert (exit_status(), Elf().dynamic_symbols["block"]["st_size"]) == (6, 256)
    assert "block has 256 bytes" in drive(*flags, "-shared", main, small, status=1).stderr


def test_a_variable_is_not_exported_over_the_c_librarys_function():
    user = library("user", "int getpid(void); int user(void) { return getpid() > 0; }", "-lc")
    drive(
        compile_("main.c", "int getpid = 1, user(); int main() { return user() + getpid; }"), user
    )
    assert exit_status() == 2


def test_a_version_script_hides_a_common_symbol_that_a_library_also_has():
    other = library("other", "int block;")
    script = f"-Wl,--version-script={write('own.map', 'V1 { local: *; };')}"
    own = compile_("own.c", "int block;", "-fPIC", "-fcommon")
    drive("-shared", "-Wl,--no-as-needed", other, own, script)
    assert "block" not in Elf().dynamic_symbols


@pytest.mark.parametrize(
    ("definition", "use", "reason"),
    [
        ('__asm__(".data; .globl x; x: .long 1");', "extern int x[];", "no size"),
        ('__attribute__((visibility("protected"))) int x[1];', "extern int x[];", "protected"),
        ('__attribute__((visibility("protected"))) void x() {}', "void x();", "protected"),
    ],
)
def test_a_symbol_that_cannot_move_to_the_executable_is_refused(definition, use, reason):
    path, source = library("x", definition), use + "int main() {} void *f() { return x; }"
    said = drive("-no-pie", compile_("main.c", source, "-fno-pie"), path, status=1).stderr
    assert reason in said and "-fPIC" in said
    drive(compile_("main.c", source, "-fPIC"), path)
    assert exit_status() == 0


def test_a_protected_function_can_be_called_from_fixed_code():
    path = library("x", '__attribute__((visibility("protected"))) int x() { return 3; }')
    drive("-no-pie", compile_("main.c", "int x(); int main() { return x(); }", "-fno-pie"), path)
    assert exit_status() == 3


def test_a_node_hides_only_the_suffixed_symbols_that_its_local_list_takes():
    suffixes = ["old@V1", "gone@V1", "default_gone@@V1", "other@V2"]
    source = "".join(
        f'void f{i}() {{}} __asm__(".symver f{i}, {name}");' for i, name in enumerate(suffixes)
    )
    script = write("lib.map", "V1 { global: o*d; local: *; }; V2 {} V1;")
    drive("-shared", compile_("lib.c", source, "-fPIC"), f"-Wl,--version-script={script}")
    listed = run("nm", "-D", "--defined-only", "out").stdout
    assert sorted(line[17:] for line in listed.splitlines()) == [
        "A V1",
        "A V2",
        "T old@V1",
        "T other@V2",
    ]


@pytest.mark.parametrize(
    "use", ["int call() { return f(); }", "int (*p)() = f; int call() { return p(); }"]
)
@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"]])
def test_a_resolver_runs_after_its_own_slots_are_filled(use, flags):
    resolver = """
        int level = 1, *pointer = &level;
        static int plain() { return 1; }
        static int fast() { return 2; }
        static void *choose() { return *pointer ? fast : plain; }
        int f() __attribute__((ifunc("choose")));
    """
    user = compile_("user.c", "int f();" + use, "-fPIC", "-fno-plt")
    drive("-shared", user, compile_("f.c", resolver, "-fPIC"), *flags, output="libf.so")
    program("int call(); int main() { return call(); }", "./libf.so")
    assert exit_status() == 2


def test_a_version_that_is_made_local_stays_in_the_symbols_name():
    code = compile_("v.c", 'void f3(void) {} __asm__(".symver f3, f@@V3");', "-fPIC")
    drive("-shared", code, "-Wl,--version-script=" + write("v.map", "V3 { local: *; };"))
    assert Elf().symbols["f@@V3"]["st_info"]["bind"] == "STB_LOCAL"
