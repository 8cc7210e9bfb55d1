"""A C++ program with a library, threads, TLS and exceptions, run for each CPU that is emulated."""

import pytest
from linking import Elf, compile_, drive
from support import run

# For each CPU: its triple, its emulator, and its kinds of link.
CPUS = {
    "i386": ("i686-linux-gnu", "qemu-i386", ["-static", "-static-pie", "-pie", "-no-pie"]),
    "riscv64": ("riscv64-linux-gnu", "qemu-riscv64", ["-static", "-pie", "-no-pie"]),
}

DECLARATIONS = """
#include <pthread.h>
#include <stdio.h>
struct Failure { int code; virtual ~Failure(); };
struct Guard { int &count; ~Guard() { count++; } };
extern thread_local int theirs;
extern int unwound;
// Both units have a copy of this, with an exception table.
inline __attribute__((noinline)) int &calls() {
    static int count;
    try { throw 0; } catch (int) { return count; }
}
extern int (*hook)(int);
int work(int), step(int);
"""
LIBRARY = """
Failure::~Failure() {}
thread_local int theirs = 10;
static thread_local int own[100] = {20}, more = 30;
static __attribute__((tls_model("initial-exec"))) thread_local int fixed = 40;
int unwound, (*hook)(int) = work;
__attribute__((weak)) int step(int n) { return 0; }
int work(int n) {
    Guard guard{unwound};
    calls()++;
    Failure failure;
    failure.code = (theirs += n) + (own[0] += n) + (more += n) + (fixed += n) + step(n);
    throw failure;
}
"""
PROGRAM = """
struct Tally { int total = 1000; ~Tally() { printf("ended %d\\n", total); } };
thread_local Tally tally;
int step(int n) { return 100 * n; }
void *attempt(void *n) {
    theirs++;
    try { hook((long)n); } catch (Failure &failure) { tally.total += failure.code; }
    return 0;
}
int main() {
    attempt((void *)1);
    for (long n = 2; n < 4; n++) {
        pthread_t thread;
        pthread_create(&thread, 0, attempt, (void *)n);
        pthread_join(thread, 0);
    }
    printf("%d %d %d %d\\n", theirs, unwound, calls(), hook == work);
}
"""
EXPECTED = "ended 1309\nended 1413\n12 3 3 1\nended 1205\n"


@pytest.mark.parametrize("family", ["gcc", "clang"])
@pytest.mark.parametrize("cpu", CPUS)
def test_a_program_and_its_library(cpu, family):
    triple, emulator, kinds = CPUS[cpu]
    gcc = f"{triple}-g++-12"
    compiler, *flags = [gcc] if family == "gcc" else ["clang++-22", f"--target={triple}"]

    def build(name, source, model):
        return compile_(name, DECLARATIONS + source, "-O1", "-g", model, *flags, compiler=compiler)

    library = build("work.cc", LIBRARY, "-fPIC")
    moving, fixed = build("moving.cc", PROGRAM, "-fPIE"), build("fixed.cc", PROGRAM, "-fno-pie")
    drive("-shared", library, *flags, compiler=compiler, output="libwork.so")
    for kind in kinds:
        program = moving if kind in ("-pie", "-static-pie") else fixed
        rest = [library] if "static" in kind else ["./libwork.so"]
        assert not drive(kind, program, *rest, "-pthread", *flags, compiler=compiler).stderr
        assert Elf().file["e_type"] == ("ET_DYN" if program == moving else "ET_EXEC"), kind
        assert run(emulator, "-L", f"/usr/{triple}", "./out").stdout == EXPECTED, kind
