"""What bytecode shares with archive members means the same as it does without LTO."""

from pathlib import Path

import pytest
from linking import Elf, compile_, drive
from support import run

COMPILERS = pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
# Only the compiled code calls __divti3, so its member comes in after the compiler has run.
MAIN = "volatile __int128 a = 100, b = 7; int main() { %s; volatile int q = a / b; %s }"
BARRIER = '__asm__ volatile("" ::: "memory");'
DIVIDE = "__int128 __divti3(__int128 x, __int128 y) { %s; return (long)x / (long)y; }"


def status_of(compiler, *inputs):
    drive("-O2", "-flto", *inputs, compiler=compiler)
    return run("./out", status=None).returncode


def archive(name, *members):
    is_bitcode = Path(members[0]).read_bytes().startswith(b"BC")
    run("llvm-ar-22" if is_bitcode else "gcc-ar", "rc", name, *members)
    return name


@COMPILERS
@pytest.mark.parametrize(
    ("suffix", "shared", "own", "before", "late", "result"),
    [
        ("cc", "inline int &n() { static int n; return n; }", "", "n() = 1", "n()++", "n()"),
        (
            "cc",
            "inline void f() {} extern void (*p)();",
            "void (*p)();",
            "",
            "p = f",
            "1 + (p == f)",
        ),
        ("c", "int n;", "", "n = 1", "n++", "n"),
    ],
    ids=["static variable", "function's address", "common symbol"],
)
def test_a_late_member_shares_what_it_also_defines(
    compiler, suffix, shared, own, before, late, result
):
    source = shared + own + MAIN % (before + ";" + BARRIER, f"{BARRIER} return {result};")
    main = compile_(f"main.{suffix}", source, "-O2", "-flto", "-fcommon", compiler=compiler)
    linkage = 'extern "C" ' * (suffix == "cc")
    member = compile_(
        f"div.{suffix}", shared + linkage + DIVIDE % late, "-fcommon", compiler=compiler
    )
    assert status_of(compiler, main, archive("libdiv.a", member)) == 2


@COMPILERS
def test_a_late_member_replaces_a_weak_function(compiler):
    source = "__attribute__((weak)) int f() { return 1; }" + MAIN % ("", "return f();")
    main = compile_("main.c", source, "-O2", "-flto", compiler=compiler)
    member = compile_("div.c", "int f() { return 2; }" + DIVIDE % "")
    assert status_of(compiler, main, archive("libdiv.a", member)) == 2


@COMPILERS
@pytest.mark.parametrize("flags", [[], ["-flto"]])
def test_a_common_symbol_takes_only_the_bytecode_that_initialises_it(compiler, flags):
    main = compile_(
        "main.c", "int n; int main() { return n; }", "-fcommon", *flags, compiler=compiler
    )
    spoiler = "int n; __attribute__((constructor)) static void spoil() { n = 1; }"
    members = [
        compile_(name, source, "-flto", "-fcommon", compiler=compiler)
        for name, source in {"spoiler.c": spoiler, "data.c": "int n = 7;"}.items()
    ]
    assert status_of(compiler, main, archive("libboth.a", *members)) == 7
    assert status_of(compiler, main, archive("libspoiler.a", members[0])) == 0


@COMPILERS
@pytest.mark.parametrize("sizes", [(1, 64), (64, 1)])
def test_a_common_symbol_is_exported_at_its_largest_size(compiler, sizes):
    plain = compile_("plain.c", f"int block[{sizes[0]}];", "-fcommon", "-fPIC")
    source = f"int block[{sizes[1]}], alone;"
    bytecode = compile_("own.c", source, "-fcommon", "-fPIC", "-flto", compiler=compiler)
    drive("-shared", "-flto", plain, bytecode, compiler=compiler)
    assert [Elf().dynamic_symbols[name]["st_size"] for name in ("block", "alone")] == [256, 4]


def test_a_weak_use_does_not_excuse_a_strong_one():
    weak = "__attribute__((weak)) int f(); int g(); int main() { return f ? f() : g(); }"
    sources = {"main.c": weak, "g.c": "int f(); int g() { return f() + 1; }"}
    objects = [compile_(name, source, "-flto") for name, source in sources.items()]
    assert "undefined symbol: f" in drive("-flto", *objects, status=1).stderr
