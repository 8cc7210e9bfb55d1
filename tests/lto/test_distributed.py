"""Bytecode as Bazel gives it: after --start-lib, and with ThinLTO's back ends run elsewhere."""

from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder
from support import run

CLANG = "clang-22"
SOURCES = {
    "main": "int part(void); int main(void) { return part(); }",
    "unused": "int absent(void); int unused(void) { return absent(); }",
    "leaf": "int leaf(void) { return 40; }",
    "part": "int leaf(void); int part(void) { return leaf() + 2; }",
}
LIBRARY = ["-Wl,--start-lib", "unused.o", "leaf.o", "part.o", "-Wl,--end-lib"]


def build(compiler, flag, **more):
    for name, source in (SOURCES | more).items():
        compile_(f"{name}.c", source, "-O2", flag, compiler=compiler)


def index(*words):
    option = "-Wl,-plugin-opt=thinlto-index-only=list,-plugin-opt=thinlto-emit-imports-files"
    run(CLANG, f"-B{linker_folder()}", "-O2", "-flto=thin", option, *words, "-o", "out")
    assert not Path("out").exists()
    return Path("list").read_text().split()


def back_ends(modules):
    for name in modules:
        words = ["-xir", name, f"-fthinlto-index={name}.thinlto.bc", "-o", f"{name}.native"]
        run(CLANG, "-O2", "-c", *words)
    return [f"{name}.native" for name in modules]


@pytest.mark.parametrize(("compiler", "flag"), [("gcc", "-flto"), (CLANG, "-flto=thin")])
@pytest.mark.parametrize("main_flag", ["-flto", "-fno-lto"])
def test_only_the_bytecode_that_is_needed_is_taken(compiler, flag, main_flag):
    build(compiler, flag)
    compile_("main.c", SOURCES["main"], main_flag, compiler=compiler)
    drive("-O2", flag, "main.o", *LIBRARY, "-rdynamic", compiler=compiler)
    run("./out", status=42)
    assert "unused" not in Elf().symbols


def test_every_module_gets_an_index():
    build(CLANG, "-flto=thin")
    modules = index("main.o", *LIBRARY)
    assert sorted(modules) == ["leaf.o", "main.o", "part.o"]
    assert "part.o" in Path("main.o.imports").read_text().split()
    assert Path("unused.o.thinlto.bc").exists()
    assert Path("unused.o.imports").read_text() == ""
    drive(*back_ends(modules))
    run("./out", status=42)


def test_a_wrapped_function_is_not_inlined():
    build(
        CLANG,
        "-flto=thin",
        wrap="int __real_leaf(void); int __wrap_leaf() { return __real_leaf() + 1; }",
    )
    modules = index("main.o", "wrap.o", *LIBRARY, "-Wl,--wrap=leaf")
    drive(*back_ends(modules), "-Wl,--wrap=leaf")
    run("./out", status=43)


def test_a_link_with_no_bitcode_lists_nothing():
    build("gcc", "-fno-lto")
    assert index("main.o", *LIBRARY) == []


def test_the_plugin_can_stop_at_bitcode():
    build(CLANG, "-flto")
    ld("-shared", "--lto-emit-llvm", "leaf.o", "part.o", "-o", "out")
    assert Path("out").read_bytes().startswith(b"BC\xc0\xde")
    ld("-shared", "--lto-emit-llvm", "leaf.o", "-o", "absent/out", status=1)


@pytest.mark.parametrize("compiler", ["gcc", CLANG])
def test_a_call_that_the_compiler_makes_up_takes_optional_bytecode(compiler):
    main = "int main(void) { volatile __int128 a = 84, b = 2; return a / b; }"
    divide = "__int128 __divti3(__int128 a, __int128 b) { return 7; }"
    objects = [
        compile_(*each, "-O2", "-flto", compiler=compiler)
        for each in (("m.c", main), ("d.c", divide))
    ]
    drive("-flto", objects[0], "-Wl,--start-lib", objects[1], "-Wl,--end-lib", compiler=compiler)
    run("./out", status=7)
