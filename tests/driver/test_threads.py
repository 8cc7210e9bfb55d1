"""Links that give every parallel pass several items, with the same result on any number of threads.

`make test-races` runs these with a library that is built for ThreadSanitizer. It sets
SANITIZED_PYTHON to the command that starts Python with that library.
"""

import os
import random
import shlex
import sys
from pathlib import Path

import pytest
from linking import compile_, write
from support import run

PYTHON = shlex.split(os.environ.get("SANITIZED_PYTHON", sys.executable))
FILES, FUNCTIONS = 32, 120
TARGETS = ["x86_64-linux-gnu", "aarch64-linux-gnu", "armv7a-linux-gnueabihf", "riscv64-linux-gnu"]
HEADER = """
template <int n> int shared(int x) { return x * (n / 2); }
extern "C" { int outside(const char*, int (*)(int)); extern __thread int counter; }
"""
FUNCTION = """
extern "C" int next_{other}(int), next_twin{n}(int);
extern "C" int this_twin{n}(int x) {{ return x + {n} % 3; }}
extern "C" int this_{n}(int x) {{
    return next_{other}(counter) + outside("text {n}", x ? next_twin{n} : shared<{n} % 16>);
}}"""
SUPPORT = """
__thread int counter;
int outside(void) { return 0; }
void __tls_get_addr(void), __aeabi_unwind_cpp_pr0(void), __aeabi_unwind_cpp_pr1(void);
#define EMPTY(name) void name(void) {}
EMPTY(__tls_get_addr) EMPTY(__aeabi_unwind_cpp_pr0) EMPTY(__aeabi_unwind_cpp_pr1)
"""
BALLAST = '.section .text.ballast,"axR"\n.fill 40 << 20'  # More than an Arm branch reaches.


def python(*arguments, **options):
    result = run(*PYTHON, *arguments, timeout=600, **options)
    assert "ThreadSanitizer" not in result.stderr, result.stderr
    return result


def program(target, *flags):
    """Copies of one object, each of which calls the next. Half are in an archive."""
    pick = random.Random(0).randrange
    source = HEADER + "".join(FUNCTION.format(n=n, other=pick(FUNCTIONS)) for n in range(FUNCTIONS))
    flags = f"--target={target}", "-O1", "-fPIC", "-ffunction-sections", *flags
    model = Path(compile_("model.cc", source, *flags, compiler="clang-22")).read_bytes()
    objects = []
    for n in range(FILES):
        copy = model.replace(b"this_", b"f%03d_" % n).replace(b"next_", b"f%03d_" % (-~n % FILES))
        objects.append(write(f"{n}.o", copy))
    run("ar", "rc", "rest.a", *objects[FILES // 2 :])
    support = compile_("support.c", SUPPORT, *flags, compiler="clang-22")
    return [*objects[: FILES // 2], "rest.a", support]


def same_on_any_threads(*words, status=0):
    results = []
    for threads in (1, 7):
        command = "link", *words, f"--threads={threads}", "-o", "out"
        said = python("-m", "fitlink", *command, status=status)
        results.append((said.stdout, said.stderr, b"" if status else Path("out").read_bytes()))
    assert results[0] == results[1]
    return said


@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_output(target):
    inputs = program(target, "-g", "-gpubnames")
    same_on_any_threads(*inputs, "-ef000_0", "--gc-sections", "--icf=safe", "-q", "-M", "-O2")
    script = write("exports.map", "V1 { global: f00*; local: *; };")
    indexes = "--debug-names", "--eh-frame-hdr", "--compress-debug-sections=zlib", "--build-id"
    same_on_any_threads(*inputs, "-shared", f"--version-script={script}", *indexes)
    same_on_any_threads(*inputs, "-r")


def test_thunks_and_objects_with_gnu_conventions():
    inputs = program(TARGETS[2], "-g", "-ggnu-pubnames", "-gz", "-fno-addrsig")
    ballast = compile_("ballast.s", BALLAST, f"--target={TARGETS[2]}", compiler="clang-22")
    inputs.insert(FILES // 4, ballast)
    assert (
        "thunk"
        in same_on_any_threads(*inputs, "-ef000_0", "--icf=safe", "--gdb-index", "-M").stdout
    )


def test_links_that_fail():
    *inputs, support = program(TARGETS[0])

    def refusal(*words):
        return same_on_any_threads(*inputs, "-ef000_0", *words, status=1).stderr

    assert "undefined symbol: outside" in refusal()
    assert "duplicate symbol: f001_0" in refusal(support, "1.o", "2.o")
    assert "out of range" in refusal(support, "--defsym=outside=0x100000000")
    for name in ("3.o", "9.o"):  # The table of symbols is first read by other threads.
        write(name, Path(name).read_bytes().replace(b"\x12\0", b"\x1f\0"))
    assert "3.o" in refusal(support)


def test_each_call_of_a_fixed_address_is_refused_in_a_library():
    inputs = [compile_("a.s", ".hidden rom\n" + "call rom\n" * 100)] * 8
    fixed = compile_("rom.s", ".globl rom\nrom = 0x1000")
    said = same_on_any_threads(*inputs, fixed, "-shared", status=1)
    assert "799 more" in said.stderr


@pytest.mark.parametrize("threads", [1, 3])
def test_the_time_in_tasks_follows_the_passes_and_their_total(threads):
    words = compile_("a.s", ".globl _start\n_start: ret"), f"--threads={threads}", "--time-passes"
    rows = map(str.split, python("-m", "fitlink", "link", *words).stderr.splitlines())
    times = {name: float(spent) for name, spent, _ in rows}
    assert list(times)[-3:] == ["write", "total", "parallel"]
    assert 0 < times["parallel"] < times["total"]


def test_several_links_at_once():
    words = [*program(TARGETS[0], "-g"), "-shared", "--icf=all", "--build-id"]
    code = f"""
import concurrent.futures, fitlink
def link(threads):
    return bytes(fitlink.link(args={words!r} + [f"--threads={{threads}}"]).image)
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(len(set(pool.map(link, [1, 2, 3, 8]))))
"""
    assert python("-c", code).stdout == "1\n"
