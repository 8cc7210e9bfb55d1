"""Each kind of x86-64 output: it runs, and tools find it as sound as GNU ld's."""

import os
import re
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, linker_folder, write
from support import run

KINDS = ["-static", "-static-pie", "-no-pie", "-pie"]
CXX = r"""
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
thread_local std::string mine = "fresh";
struct Base { virtual ~Base() {} };
struct Leaf : Base {};
template <class T> int twice(T value) {
  T doubled = value * 2;
  if (doubled > 10) throw std::range_error("large");  // line 11
  return doubled;
}
int middle(int n) { return twice(n) + 1; }
int main() {
  mine = "main";
  std::thread([] { std::printf("%s ", mine.c_str()); }).join();
  try { middle(21); } catch (const std::exception &e) { std::printf("%s ", e.what()); }
  Base *base = new Leaf;
  std::printf("%d\n", dynamic_cast<Leaf *>(base) != nullptr);
}
"""
HELLO = '#include <stdio.h>\nint main() { puts("hello"); }'


@pytest.fixture(scope="module")
def cxx(tmp_path_factory):
    return compile_(str(tmp_path_factory.mktemp("cxx") / "main.cc"), CXX, "-g", "-fPIE")


def lint(path):
    report = run("eu-elflint", "--gnu-ld", path, status=None).stdout
    return {re.sub(r"\[ *\d+\]|\d+", "", line) for line in report.splitlines()} - {"No errors"}


@pytest.mark.parametrize("gc", [[], ["-Wl,--gc-sections"]])
@pytest.mark.parametrize("kind", KINDS)
def test_cxx_runs_and_passes_elflint(cxx, kind, gc):
    drive(cxx, kind, *gc, compiler="g++")
    assert run("./out").stdout == "fresh large 1\n"
    run("g++", cxx, kind, *gc, "-o", "theirs")
    assert lint("out") <= lint("theirs")


def test_a_shared_library_passes_elflint():
    source = compile_("a.cc", CXX, "-fPIC")
    drive(source, "-shared", compiler="g++")
    assert lint("out") == set()


def test_gdb_finds_lines_locals_and_callers(cxx):
    drive(cxx, compiler="g++")
    steps = ["break main.cc:11", "run", "print doubled", "backtrace"]
    shown = run("gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), "out").stdout
    assert "$1 = 42" in shown
    assert re.findall(r"#\d .*?(twice<int>|middle|main) \(", shown) == [
        "twice<int>",
        "middle",
        "main",
    ]


def test_clang_drives_it():
    run("clang-22", f"--ld-path={linker_folder()}/ld.fitlink", write("a.c", HELLO), "-o", "out")
    assert run("./out").stdout == "hello\n"
    assert b"Linker: fitlink" in Path("out").read_bytes()


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["-Wl,-z,now"],
        ["-Wl,-z,pack-relative-relocs"],
        ["-Wl,-z,ibtplt"],
        ["-Wl,--hash-style=sysv"],
        ["-fno-plt"],
    ],
)
def test_a_program_and_its_library(flags):
    library = "int count = 40; int *where = &count; int bump(void) { return ++*where; }"
    drive(write("l.c", library), "-fPIC", "-shared", *flags, output="libl.so")
    main = "extern int count; int bump(void); int main() { bump(); bump(); return count; }"
    drive(write("m.c", main), "./libl.so", *flags)
    run("./out", status=42)


@pytest.mark.parametrize("kind", KINDS)
def test_constructors_run_by_priority(kind):
    def source(*priorities):
        return "#include <stdio.h>\n" + "\n".join(
            f'__attribute__(({when}({n}))) static void {when}{n}(void) {{ printf("{n} "); }}'
            for n in priorities
            for when in ("constructor", "destructor")
        )

    drive(write("a.c", source(3000, 200) + "int main() {}"), write("b.c", source(1000)), kind)
    assert run("./out").stdout == "200 1000 3000 3000 1000 200 "


def test_relocated_constants_are_read_only():
    source = 'const char *const p = "x"; int main() { *(const char *volatile *)&p = 0; }'
    drive(write("a.c", source), "-Wl,-z,relro")
    run("./out", status=-11)
    drive("a.c", "-Wl,-z,norelro")
    run("./out")


def test_strings_and_constants_are_stored_once():
    source = """const char *NAME(void) { return "a distinctive string"; }
        double NAME_(void) { return 1.2345; }"""
    files = [compile_(f"{n}.c", source.replace("NAME", n), "-O2") for n in "fg"]
    drive(*files, write("m.c", "char *f(), *g(); int main() { return f() != g(); }"))
    run("./out")
    image = Path("out").read_bytes()
    assert (
        image.count(b"a distinctive string") == image.count(bytes.fromhex("8d976e1283c0f33f")) == 1
    )


def test_garbage_is_collected_but_roots_stay():
    source = """
        void unused(void) {}
        __attribute__((used, retain)) static void retained(void) {}
        __attribute__((section("table"), used)) static int a = 40, b = 2;
        extern int __start_table[], __stop_table[];
        int main() { return __start_table[0] + __stop_table[-1]; }
    """
    shown = drive(
        write("a.c", source), "-ffunction-sections", "-Wl,--gc-sections,--print-gc-sections"
    )
    run("./out", status=42)
    assert "retained" in Elf().symbols
    assert "unused" not in Elf().symbols
    assert ".text.unused" in shown.stderr


@pytest.mark.parametrize("style", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_debug_input_links_as_plain(style):
    compile_("a.c", HELLO, "-g")
    run("objcopy", f"--compress-debug-sections={style}", "a.o", "z.o")
    drive("a.o", "-Wl,--build-id=none", output="plain")
    drive("z.o", "-Wl,--build-id=none")
    for name in (".debug_info", ".debug_line", ".debug_str"):
        assert Elf().sections[name].data() == Elf("plain").sections[name].data()


def test_stripping():
    compile_("a.c", HELLO, "-g")
    drive("a.o", "-Wl,-S")
    assert {".symtab", ".debug_info"} & set(Elf().sections) == {".symtab"}
    drive("a.o", "-s")
    assert ".symtab" not in Elf().sections
    assert run("./out").stdout == "hello\n"


@pytest.mark.parametrize(
    ("style", "size"), [("", 16), ("=md5", 16), ("=sha1", 20), ("=sha256", 32)]
)
def test_the_build_id_follows_the_contents(style, size):
    def build_id(status):
        drive(write("a.c", f"int main() {{ return {status}; }}"), f"-Wl,--build-id{style}")
        return next(Elf().sections[".note.gnu.build-id"].iter_notes())["n_desc"]

    assert build_id(1) == build_id(1) != build_id(2)
    assert len(build_id(1)) == 2 * size


def test_a_feature_is_kept_only_if_every_input_has_it():
    def features(*files):
        ld("-shared", *files, "-o", "out")
        return "IBT" in run("readelf", "-n", "out").stdout

    protected = compile_("a.c", "void f(void) {}", "-fcf-protection")
    assert features(protected)
    assert not features(protected, compile_("b.c", "void g(void) {}", "-fcf-protection=none"))


def test_more_sections_than_a_header_can_count():
    body = "".join(
        f'.section .data.{n},"aw"\n.globl x{n}\nx{n}: .long {n}\n' for n in range(70_000)
    )
    main = "extern int x69999, x65300; int main() { return x69999 - x65300 - 4699; }"
    drive(compile_("a.s", body), write("m.c", main))
    run("./out")


def test_threads_do_not_change_the_bytes(cxx):
    images = set()
    for threads in (1, 2, 7):
        drive(cxx, "-static", f"-Wl,--threads={threads},--gc-sections", compiler="g++")
        images.add(Path("out").read_bytes())
    assert len(images) == 1


def test_folder_time_and_locale_do_not_change_the_bytes(cxx):
    images = set()
    for folder, locale in (("one", "C"), ("two/deeper", "tr_TR.UTF-8")):
        write(f"{folder}/main.o", Path(cxx).read_bytes())
        os.utime(f"{folder}/main.o", (len(folder), len(folder)))
        setting = {"PATH": os.environ["PATH"], "LC_ALL": locale, "TZ": f"X{len(folder)}"}
        run("g++", f"-B{linker_folder()}", "main.o", "-o", "out", cwd=folder, env=setting)
        images.add(Path(folder, "out").read_bytes())
    assert len(images) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_binary_inputs(kind):
    write("my data.bin", b"\0\1tail" * 20_000)
    source = """extern char _binary_my_data_bin_start[], _binary_my_data_bin_end[];
        int main() { char *end = _binary_my_data_bin_end;
          return end - _binary_my_data_bin_start != 120000 || end[-1] != 'l'; }"""
    drive("-Wl,-b,binary,my data.bin,-b,default", write("a.c", source), kind)
    run("./out")
    assert not Elf().segments_of("PT_GNU_STACK")[0]["p_flags"] & 1
