"""A program's own function that has the name of a library's, and does more than that one."""

from itertools import cycle

import pytest
from support import run

from fitlink import measure_stack
from stack.applications import APPLICATIONS, build_application
from stack.emulator import measured_depth
from stack.test_disguises import check

# Declarations, how `f` is kept, and how it is found again.
IMPOSTORS = {
    "memcpy": (
        "Function kept; char a[4], b[4];"
        "API void *memcpy(void *to, const void *from, size_t n) { kept = (Function)n; return to; }",
        "memcpy(a, b, (Word)f)",
        "kept",
    ),
    "strlen": (
        "Function kept; API size_t strlen(const char *at) { return (Word)kept; }",
        "kept = f",
        'strlen("")',
    ),
    "memset": (
        "Function kept; API void *memset(void *to, int v, size_t n) { *(int *)to = v; return to; }",
        "memset(&kept, (Word)f, 4)",
        "kept",
    ),
    "printf": (
        "Function kept; char text[4]; API int printf(const char *format, ...) {"
        "  va_list list; va_start(list, format); kept = va_arg(list, Function);"
        "  return vsnprintf(text, 4, format, list); }",
        'printf("%F", f)',
        "kept",
    ),
    "malloc": (
        "Function volatile last; API void *malloc(size_t size) { return &last; }",
        "*(Function volatile *)malloc(4) = f",
        "last",
    ),
    "pvPortMalloc": (
        "void *last;"
        "API void *pvPortMalloc(size_t n) { static Function pool[4]; return last = pool + input; }",
        "*(Function *)pvPortMalloc(4) = f",
        "*(Function *)last",
    ),
    "free": (
        "Function kept, block[2]; API void free(void *p) { kept = ((Function *)p)[-1]; }",
        "block[0] = f; free(block + 1)",
        "kept",
    ),
    "malloc beneath the library's strdup": (
        "Function volatile last[2];"
        "API void *_malloc_r(struct _reent *r, size_t size) { return last; }",
        '*(Function volatile *)strdup("abc") = f',
        "last[0]",
    ),
}


@pytest.mark.parametrize(("core", "name"), [*zip(cycle(["rv32", "m4", "m0"]), IMPOSTORS)])
def test_its_code_is_read(core, name, monkeypatch):
    check(monkeypatch, core, IMPOSTORS[name], "-fno-builtin")


def test_its_code_is_read_without_dwarf(monkeypatch):
    check(monkeypatch, "m4", IMPOSTORS["memcpy"], "-fno-builtin", "-Wl,--strip-debug")


@pytest.mark.parametrize("has_dwarf", [True, False])
def test_a_librarys_limit_on_recursion_is_not_for_it(has_dwarf, monkeypatch):
    source = """int sort(int) __asm("qsort");
    KEEP int sort(int n) { USE(8); return n ? sort(n - 1) + pad[0] : 0; }
    static void run(void) { sink = sort(input + 100); }"""
    monkeypatch.setitem(APPLICATIONS, "sort", source)
    file = build_application("sort", "m4", "-O1")
    if not has_dwarf:
        run("arm-none-eabi-strip", "--strip-debug", file)
    assert measured_depth(file) > 1000
    [reason] = measure_stack(file)["start"].reasons
    assert reason.startswith("recursion: qsort > qsort")
