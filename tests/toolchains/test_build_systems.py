"""Tiny projects, each built by the lines that docs/build-systems.md gives for its tool."""

import re
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder, write
from support import ENVIRONMENT, ROOT, need, run

LIBRARY = "int inner(void) { return 3; }\nint answer(void) { return inner() + 4; }\n"
PROGRAM = "int answer(void);\nint main(void) { return answer(); }\n"


def build(heading, *tools, without=""):
    for tool in tools:
        need(tool)
    page = (ROOT / "docs/build-systems.md").read_text()
    lines = re.search(rf"^## {heading}\n.*?```sh\n(.*?)```", page, re.M | re.S)[1]
    commands = f"""
    fitlink() {{ echo {linker_folder()}; }}
    clang() {{ clang-22 "$@"; }}
    python() {{ {sys.executable} "$@"; }}
    """
    setting = {**ENVIRONMENT, "CFLAGS": "-O0"}
    return run(
        "bash", "-ec", commands + lines.replace(without, ""), env=setting, timeout=600
    ).stdout


def linked(path):
    elf = Elf(path)
    assert b"Linker: fitlink" in elf.sections[".comment"].data()
    return elf


def exports(path):
    symbols = linked(path).dynamic_symbols
    return {name for name, symbol in symbols.items() if symbol["st_shndx"] != "SHN_UNDEF"}


@pytest.fixture(autouse=True)
def _sources(_own_folder):
    write("library.c", LIBRARY)
    write("program.c", PROGRAM)


def test_compilers():
    write("hello.c", "int main(void) { return 7; }")
    build("gcc and clang", "gcc", "clang-22")
    for name in ("by-gcc", "by-clang"):
        linked(name)
        run(f"./{name}", status=7)


@pytest.mark.parametrize("name", ["bfd", "gold", "lld"])
def test_a_build_that_asks_for_another_linker(name):
    drive(f"-fuse-ld={name}", "library.c", "program.c")
    run("./out", status=7)


@pytest.mark.parametrize("flags", [[], ["-fuse-ld=gold"], ["-fuse-ld=mold"]])
def test_a_build_that_names_the_system_folder_first(flags):
    run("gcc", *flags, "-B/usr/bin", f"-B{linker_folder()}", "library.c", "program.c", "-o", "out")
    linked("out")
    run("./out", status=7)


def test_cmake():
    project = """cmake_minimum_required(VERSION 3.24)
    project(tiny C)
    add_library(parts STATIC library.c)
    set_property(TARGET parts PROPERTY POSITION_INDEPENDENT_CODE ON)
    add_library(answer SHARED empty.c)
    target_link_libraries(answer PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,parts>")
    add_executable(program program.c)
    target_link_libraries(program answer)
    set_property(TARGET program PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
    install(TARGETS answer program)"""
    write("CMakeLists.txt", project)
    write("empty.c", "")
    build("CMake", "cmake", "make")
    assert exports("build/libanswer.so") == {"answer", "inner"}
    run("cmake", "--install", "build", "--prefix", "root")  # It edits the run path in place.
    Path("build/libanswer.so").unlink()
    linked("root/bin/program")
    run("root/bin/program", status=7)


def test_meson():
    project = """project('tiny', 'c')
    script = '-Wl,--version-script=' + meson.current_source_dir() / 'answer.map'
    answer = shared_library('answer', 'library.c', link_args: script, install: true)
    executable('program', 'program.c', link_with: answer, install: true,
               install_rpath: '$ORIGIN/../lib')"""
    write("meson.build", project)
    write("answer.map", "TINY_1 { global: answer; local: *; };")
    build("Meson", "meson", "ninja")
    assert exports("build/libanswer.so") - {"TINY_1"} == {"answer"}
    linked("build/program")
    run("build/program", status=7)


def test_libtool():
    project = """AC_INIT([tiny], [1])
AM_INIT_AUTOMAKE([foreign no-dependencies])
AC_PROG_CXX
LT_INIT([disable-static])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""
    rules = """lib_LTLIBRARIES = libanswer.la libplus.la
libanswer_la_SOURCES = library.c
libanswer_la_LDFLAGS = -no-undefined -export-symbols $(srcdir)/answer.sym
libplus_la_SOURCES = plus.cc
libplus_la_LDFLAGS = -export-symbols $(srcdir)/answer.sym
bin_PROGRAMS = program
program_LDADD = libanswer.la
"""
    write("configure.ac", project)
    write("Makefile.am", rules)
    write("answer.sym", "answer\n")
    write("plus.cc", f'extern "C" {{ {LIBRARY} }}')
    need("libtoolize")
    run("autoreconf", "-i", timeout=600)
    log = build("Autotools and libtool", "make")
    assert f"({linker_folder()}/ld) is GNU ld... yes" in log
    assert exports(".libs/libanswer.so") == {"answer"}
    assert "inner" not in linked(".libs/libplus.so").symbols
    linked(".libs/program")
    run("./program", status=7)


def test_setuptools():
    module = """#include <Python.h>
    static PyModuleDef tiny = {PyModuleDef_HEAD_INIT, "tiny", "linked"};
    PyObject *PyInit_tiny(void) { return PyModule_Create(&tiny); }"""
    write("tiny.c", module)
    write(
        "setup.py", "from setuptools import *\nsetup(ext_modules=[Extension('tiny', ['tiny.c'])])"
    )
    build("setuptools")
    linked(*Path().glob("tiny.*.so"))
    assert run(sys.executable, "-c", "import tiny; print(tiny.__doc__)").stdout == "linked\n"


def test_cargo():
    package = '[package]\nname = "tiny"\nversion = "0.1.0"\nedition = "2021"\n'
    write("Cargo.toml", package + '[lib]\nname = "answer"\ncrate-type = ["cdylib", "rlib"]\n')
    library = """#[no_mangle]
    pub extern "C" fn answer() -> i32 { std::panic::catch_unwind(|| panic!()).unwrap_or(7) }"""
    write("src/lib.rs", library)
    write("src/main.rs", "fn main() { std::process::exit(answer::answer()) }")
    has_lld = int(run("rustc", "--version").stdout.split(".")[1]) >= 90
    build("Cargo and rustc", "cargo", without="" if has_lld else "-Clinker-features=-lld ")
    assert exports("target/debug/libanswer.so") == {"answer"}
    linked("target/debug/tiny")
    run("target/debug/tiny", status=7)


@pytest.mark.parametrize("kind", ["-no-pie", "-pie", "-shared", "-static"])
def test_the_default_script_links_as_no_script_does(kind):
    source = """#include <cstdio>
    thread_local int two = 2;
    struct Early { Early() { std::puts("early"); } } early;
    int main() { try { throw 5; } catch (int five) { return five + two; } }"""
    code = compile_("a.cc", source, "-fPIC")
    printed = drive(kind, code, "-Wl,--verbose", compiler="g++", output="plain").stdout
    write("default.ld", printed.split("=" * 50)[1])
    drive(kind, code, "-Tdefault.ld", compiler="g++")
    ours, plain = (
        {name: (each["sh_addr"], each["sh_size"]) for name, each in Elf(path).sections.items()}
        for path in ("out", "plain")
    )
    assert {name: place for name, place in ours.items() if place[0] and place[1]} == {
        name: place for name, place in plain.items() if place[0] and place[1]
    }
    if kind != "-shared":
        assert run("./out", status=7).stdout == "early\n"


def test_the_default_script_takes_an_edit_like_pytorchs():
    lines = ld("-verbose").stdout.split("=" * 50)[1].splitlines()
    [text] = [number for number, line in enumerate(lines) if ".text           :" in line]
    lines[text + 2 : text + 2] = ["*(", ".text.answer", ")"]
    script = write("edited.ld", "\n".join(lines))
    flags = "-shared", "-fPIC", "-ffunction-sections"
    drive(*flags, "library.c", "-T", script, output="libanswer.so")
    library = Elf("libanswer.so")
    assert library.address("answer") == library.sections[".text"]["sh_addr"]
    drive("program.c", "./libanswer.so")
    run("./out", status=7)
