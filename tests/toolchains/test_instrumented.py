"""Profilers, sanitizers and split debug information, whose run-time parts lean on the linker."""

from pathlib import Path

import pytest
from linking import drive, write
from support import run

CALLS = "int leaf(int n) { return n; }\nint main(void) { return leaf(3) + leaf(4); }"
FAULTS = {
    "address": ("*(volatile char *)(malloc(4) + 4) = 0;", "heap-buffer-overflow"),
    "undefined": ("volatile int n = 1 << 30; n *= 4;", "signed integer overflow"),
    "leak": ("for (int i = 0; i < 9; i++) malloc(4);", "detected memory leaks"),
}


@pytest.mark.parametrize("sanitizer", FAULTS)
def test_a_sanitizer_finds_its_fault(sanitizer):
    fault, finding = FAULTS[sanitizer]
    source = write("a.c", f"#include <stdlib.h>\nint main(void) {{ {fault} }}")
    drive("-g", f"-fsanitize={sanitizer}", source)
    report = run("./out", status=None).stderr
    assert finding in report
    assert "a.c:2" in report


def test_gprof_counts_calls():
    drive("-pg", write("a.c", CALLS))
    run("./out", status=7)
    [row] = [line for line in run("gprof", "-bp", "out").stdout.splitlines() if "leaf" in line]
    assert row.split()[3] == "2"


def test_gcov_counts_lines():
    drive("--coverage", "-Wl,--gc-sections", write("a.c", CALLS))
    run("./out", status=7)
    assert "2:    1:int leaf" in run("gcov", "-t", "out-a.gcda").stdout


def test_gdb_follows_split_debug_information():
    drive("-g", "-gsplit-dwarf", write("a.c", CALLS))
    assert Path("out-a.dwo").exists()
    shown = run("gdb", "-batch", "-nx", "-ex", "info scope leaf", "out").stdout
    assert "Symbol n is" in shown
