"""Programs and libraries from each compiler's bytecode, judged by running them."""

import os
import random
import re
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, linker_folder, write
from support import run

FLAVOURS = {
    "gcc": ("gcc", ["-flto"]),
    "gcc-fat": ("gcc", ["-flto", "-ffat-lto-objects"]),
    "clang": ("clang-22", ["-flto"]),
    "clang-fat": ("clang-22", ["-flto", "-ffat-lto-objects"]),
    "thin": ("clang-22", ["-flto=thin"]),
    "as-lld": ("clang-22", ["-flto=thin", "-fuse-ld=lld"]),
}


class Toolchain:
    def __init__(self, flavour):
        self.compiler, flags = FLAVOURS[flavour]
        self.flags = ["-O2", *flags]
        self.ar = "gcc-ar" if self.compiler == "gcc" else "llvm-ar-22"

    def compile(self, name, source, *flags):
        return compile_(name, source, *self.flags, *flags, compiler=self.compiler)

    def link(self, *arguments, **options):
        return drive(*self.flags, *arguments, compiler=self.compiler, **options)

    def output(self, *arguments):
        self.link(*arguments)
        return run("./out").stdout


@pytest.fixture(params=["gcc", "clang"])
def lto(request):
    return Toolchain(request.param)


def every(*flavours):
    return pytest.mark.parametrize("lto", flavours, indirect=True)


def printing(expression, declarations=""):
    return f'#include <stdio.h>\n{declarations}\nint main(void) {{ printf("%d", {expression}); }}'


DIVIDING = printing("(int)(big / small)", "volatile __int128 big = 9, small = 2;")


def exported(path):
    symbols = Elf(path).dynamic_symbols
    return {name for name, symbol in symbols.items() if symbol["st_shndx"] != "SHN_UNDEF"}


@every(*FLAVOURS)
def test_code_is_optimised_across_files_and_mixed_with_ordinary_objects(lto):
    main = lto.compile("main.c", printing("twice(plain())", "int twice(int), plain(void);"))
    other = lto.compile("other.c", "int twice(int x) { return 2 * x; } int seed() { return 20; }")
    plain = compile_("plain.c", "int seed(void); int plain(void) { return seed() + 1; }")
    assert lto.output(main, other, plain) == "42"
    assert "<twice>" not in run("objdump", "--disassemble=main", "out").stdout
    first = Path("out").read_bytes()
    lto.link(main, other, plain)
    assert Path("out").read_bytes() == first


SHARED_HEADER = """
#include <stdexcept>
inline int &counter() { static int count; return count; }
template <class T> struct Box { virtual ~Box() {} virtual T get() { return ++counter(); } };
int in_library(), in_plain();
"""


@every("gcc", "clang", "thin")
def test_cxx_shares_inline_functions_and_exceptions_with_a_library_and_plain_code(lto):
    write("shared.h", SHARED_HEADER)
    head = '#include "shared.h"\n'
    library = head + 'int in_library() { Box<int>().get(); throw std::range_error("far"); }'
    lto.link("-shared", lto.compile("library.cc", library, "-fPIC"), "-lstdc++", output="libx.so")
    plain = compile_("plain.cc", head + "int in_plain() { return Box<int>().get(); }")
    main = """#include <cstdio>
        static int early = Box<int>().get();
        int main() {
          try { in_plain(), in_library(); }
          catch (std::exception &e) { printf("%s %d", e.what(), counter()); }
        }"""
    main = lto.compile("main.cc", head + main, "-g")
    for objects in ([main, plain], [plain, main]):
        assert lto.output(*objects, "./libx.so", "-lstdc++") == "far 3"


@every("gcc", "thin")
@pytest.mark.parametrize("mode", ["rcs", "rcsT"])
def test_archives_give_only_the_members_that_are_needed(lto, mode):
    loud = '#include <stdio.h>\n__attribute__((constructor)) static void f() { printf("%s "); }\n'
    members = [
        lto.compile("a.c", "int b(void); int a(int x) { return x ? b() : 7; }"),
        compile_("b.c", loud % "b" + "int b(void) { return 1; }"),
        lto.compile("c.c", loud % "c" + "int c(void) { return 2; }"),
    ]
    run(lto.ar, mode, "libx.a", *members)
    main = lto.compile("main.c", printing("a(0)", "int a(int);"))
    # The call to b is optimised away, but its member has been chosen.
    assert lto.output(main, "libx.a") == "b 7"


@pytest.mark.parametrize("kind", ["-static", "-pie"])
def test_calls_that_the_compiler_makes_up_pull_in_their_members(lto, kind):
    main = lto.compile("main.c", DIVIDING)
    assert lto.output(main, kind) == "4"
    assert Elf().symbols["__divti3"]["st_size"]  # From libgcc.a, which precedes libgcc_s.so.


@pytest.mark.parametrize("archived", [False, True])
def test_such_a_call_may_be_to_bytecode(lto, archived):
    helper = lto.compile("helper.c", "__int128 __divti3(__int128 a, __int128 b) { return 77; }")
    run(lto.ar, "rcs", "libx.a", helper)
    assert lto.output(lto.compile("main.c", DIVIDING), "libx.a" if archived else helper) == "77"


def test_weak_and_common_symbols_resolve_as_without_lto(lto):
    plain = """__attribute__((weak)) int handler(void) { return 1; }
        int strong(void) { return 20; }
        int shared[100];
        int dispatch(void) { return handler() + shared[0]; }"""
    main = """int dispatch(void), shared[1];
        int handler(void) { return 100; }
        __attribute__((weak)) int strong(void) { return 2; }
        __attribute__((weak)) int absent(void);"""
    main = printing("(shared[0] = 3, dispatch() + strong() + !!absent)", main)
    objects = [lto.compile("main.c", main, "-fcommon"), compile_("plain.c", plain, "-fcommon")]
    assert lto.output(*objects) == "123"
    assert Elf().symbols["shared"]["st_size"] == 400


def test_what_options_and_scripts_name_survives(lto):
    names = ["asked", "aliased", "scripted", "provided", "tested", "listed", "unused"]
    source = "".join(f"int {name}(void) {{ return {n}; }}\n" for n, name in enumerate(names))
    declarations = "int one(void), two(void), three(void);"
    write("extra.ld", "two = scripted; PROVIDE(three = provided); seen = DEFINED(tested);")
    options = "-Wl,-u,asked,--defsym=one=aliased,--export-dynamic-symbol=listed"
    main = lto.compile("main.c", printing("one() * 100 + two() * 10 + three()", declarations))
    assert lto.output(main, lto.compile("all.c", source), "extra.ld", options) == "123"
    assert {*names} - {*Elf().symbols} == {"unused"}
    assert Elf().address("seen") == 1 and "listed" in exported("out")


def test_defsym_overrides_a_definition_that_could_have_been_inlined(lto):
    both = lto.compile("both.c", "int old(void) { return 1; } int new(void) { return 2; }")
    main = lto.compile("main.c", printing("old()", "int old(void);"))
    assert lto.output(main, both, "-Wl,--defsym=old=new") == "2"


@every("gcc", "clang", "thin")
def test_wrap_comes_between_two_bytecode_files(lto):
    objects = [
        lto.compile("main.c", printing("value()", "int value(void);")),
        lto.compile("value.c", "int base(void); int value(void) { return base() + 1; }"),
        lto.compile(
            "wrap.c",
            "int __real_value(void); int __wrap_value(void) { return 10 * __real_value(); }"
            "int base(void) { return 3; }",
        ),
    ]
    assert lto.output(*objects, "-Wl,--wrap=value") == "40"


def test_a_library_exports_what_its_script_says_and_calls_back(lto):
    library = """int host(void), helper(void);
        int secret(void) { return 1; }
        int api(void) { return host() + secret() + helper(); }"""
    run(lto.ar, "rcs", "libh.a", lto.compile("h.c", "int helper(void) { return 2; }", "-fPIC"))
    plain = compile_("plain.c", "int helper(void); int also(void) { return helper(); }", "-fPIC")
    write("map", "V1 { global: api; help*; local: *; };")
    options = "-Wl,--version-script=map,--exclude-libs=ALL"
    library = lto.compile("library.c", library, "-fPIC")
    lto.link("-shared", library, plain, "libh.a", options, output="libx.so")
    assert exported("libx.so") - {"V1"} == {"api"} and "secret" not in Elf("libx.so").symbols
    main = printing("api()", "int api(void); int host(void) { return 30; }")
    assert lto.output(lto.compile("main.c", main), "./libx.so") == "33"


def test_a_library_that_is_optimised_away_is_not_needed(lto):
    main = printing("off() ? (int)cbrt(x) : 5", "double cbrt(double); volatile int x; int off();")
    objects = [lto.compile("main.c", main), lto.compile("off.c", "int off() { return 0; }")]
    assert lto.output(*objects, "-Wl,--as-needed", "-lm") == "5"
    assert [tag.needed for tag in Elf().tags("DT_NEEDED")] == ["libc.so.6"]


def test_a_relocatable_link_gives_code_and_keeps_every_symbol_as_it_was(lto):
    one = "__attribute__((weak)) int hook(void) { return 1; } int two(void);"
    one += "int one(void) { return hook() + two(); }"
    two = lto.compile("two.c", "int two(void) { return 20; }")
    one = lto.compile("one.c", one)
    run(lto.compiler, f"-B{linker_folder()}", *lto.flags, "-r", one, two, "-o", "both.o")
    main = printing("one() + two()", "int one(void), two(void); int hook(void) { return 2; }")
    run("gcc", "-fno-lto", write("main.c", main), "both.o", "-o", "out")
    assert run("./out").stdout == "42"


def test_the_map_says_why_members_came_in(lto):
    run(lto.ar, "rcs", "libx.a", compile_("f.c", "int f(void) { return 1; }"))
    lto.link(lto.compile("main.c", printing("f()", "int f(void);")), "libx.a", "-Wl,-Map=map")
    assert re.search(r"libx\.a\(f\.o\)\s+lto-\d+\.o \(f\)", Path("map").read_text())


def test_llds_options_reach_llvm():
    lto = Toolchain("as-lld")
    main = lto.compile("main.c", printing("f()", "int f(void);"))
    objects = [main, lto.compile("f.c", "int f(void) { return 6; }")]
    assert lto.output(*objects, "-Wl,--lto-O0,--thinlto-cache-dir=cache") == "6"
    assert "<f>" in run("objdump", "--disassemble=main", "out").stdout
    assert list(Path("cache").glob("llvmcache-*"))


def test_two_definitions_are_an_error(lto):
    main = lto.compile("main.c", printing("f()", "int f(void);"))
    one, two = (lto.compile(f"{n}.c", f"int f(void) {{ return {n}; }}") for n in (1, 2))
    plain = compile_("3.c", "int f(void) { return 3; }")
    for pair in ([one, two], [plain, two], [one, plain]):
        assert "duplicate symbol: f" in lto.link(main, *pair, status=1).stderr
    assert lto.output(main, two, one, "-Wl,-z,muldefs") == "2"


def test_gccs_and_llvms_bytecode_link_together():
    gcc, clang = Toolchain("gcc"), Toolchain("clang")
    main = gcc.compile("main.c", printing("f()", "int f(void); int g(void) { return 4; }"))
    other = clang.compile("f.c", "int g(void); int f(void) { return g() + 1; }", "-fPIC")
    assert gcc.output(main, other) == "5"


@pytest.mark.parametrize("seed", range(int(os.environ.get("LTO_SEEDS", 4))))
def test_a_random_program_behaves_as_it_does_without_lto(seed):
    """Strong and weak definitions, spread over bytecode, plain objects and archives."""
    chance = random.Random(seed)
    lto = Toolchain(["gcc", "clang", "gcc", "thin"][seed % 4])
    sources = [[] for _ in range(5)]
    for number in range(10):
        strong, *weak = chance.sample(range(5), chance.randint(1, 3))
        for file in (strong, *weak):
            calls = [f"f{n}()" for n in chance.sample(range(number), min(number, 2))]
            is_weak = file != strong or chance.random() < 0.3
            value = " + 3 * ".join([str(chance.randrange(1000)), *calls])
            attribute = "__attribute__((weak)) " * is_weak
            sources[file].append(f"{attribute}unsigned f{number}(void) {{ return {value}; }}")
    sources[0].append(printing("f9() ^ f8()"))
    head = "".join(f"unsigned f{number}(void);\n" for number in range(10))
    loose, optimised = chance.randint(1, 4), chance.sample(range(5), 3)

    def inputs(folder, bytecode):
        objects = [
            (lto.compile if n in bytecode else compile_)(f"{folder}/{n}.c", head + "\n".join(lines))
            for n, lines in enumerate(sources)
        ]
        run(lto.ar, "rcs", f"{folder}/lib.a", *objects[loose:])
        return [*objects[:loose], f"{folder}/lib.a"]

    run("gcc", *inputs("plain", []), "-o", "expected")
    assert lto.output(*inputs("lto", optimised)) == run("./expected").stdout
