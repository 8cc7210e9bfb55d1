"""A saved library has what a compiler driver would have given it."""

from pathlib import Path

import pytest
from linking import compile_, write
from support import run

import fitlink

ADDON = """#include <cmath>
#include <cstdio>
#include <cstdlib>
struct Noisy { ~Noisy() { puts("destructor"); } } noisy;
extern "C" void start(float x, long long n) {
  atexit([] { puts("atexit"); });
  try { throw logf(x); } catch (float y) { printf("%.2f %lld\\n", y, 100 / n); }
}"""
LOADER = """#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  void *library = dlopen("./addon.so", RTLD_NOW);
  if (!library) return puts(dlerror());
  ((void (*)(float, long long))dlsym(library, "start"))(2, 7);
  dlclose(library);
  puts("closed");
}"""
EMULATORS = {
    "x86_64-linux-gnu": "",
    "aarch64-linux-gnu": "qemu-aarch64",
    "arm-linux-gnueabihf": "qemu-arm",
    "riscv64-linux-gnu": "qemu-riscv64",
}


@pytest.mark.parametrize("triple", EMULATORS)
def test_destructors_run_when_the_library_is_unloaded(triple):
    addon = compile_("addon.cc", ADDON, "-fPIC", compiler=f"{triple}-g++-12")
    fitlink.save(fitlink.Module("_lib", objects=[addon]), "addon.so")
    run(f"{triple}-gcc-12", write("main.c", LOADER))
    emulator = [EMULATORS[triple], "-L", f"/usr/{triple}"] if EMULATORS[triple] else []
    lines = run(*emulator, "./a.out").stdout.splitlines()
    assert lines == ["0.69 14", "atexit", "destructor", "closed"]
    assert "logf@GLIBC_2.27" in run("readelf", "-W", "--dyn-syms", "addon.so").stdout


def test_code_that_needs_nothing_gets_nothing():
    code = Path(compile_("f.c", "int f(void) { return 1; }", "-fPIC")).read_bytes()
    fitlink.save(fitlink.Module("_lib", objects=[code]), "f.so")
    shown = run("readelf", "-d", "f.so").stdout
    assert "NEEDED" not in shown
    assert "FINI" not in shown
