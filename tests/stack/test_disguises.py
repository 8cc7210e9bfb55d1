"""Pointers to functions that travel as numbers, or through code that has a library's name.

The call also has a harmless target, and the deep callback another caller. So if the flow of
addresses loses the pointer, nothing else makes up for it.
"""

from itertools import cycle

import pytest

from fitlink import measure_stack
from stack.applications import APPLICATIONS, build_application
from stack.emulator import measured_depth

PROGRAM = """
#include <stdarg.h>
#define API __attribute__((noipa))
typedef void (*Function)(void);
typedef uintptr_t Word;
static void small(void) { sink = 2; }
static void deep(void) { USE(2000); }
Function volatile other;
%s
API void keep(Function f) { %s; }
API void call(void) {
  USE(1000);
  Function volatile f = input ? small : (Function)(%s);
  f();
  sink = 0;
}
static void run(void) { other = deep; other(); keep(deep); call(); }
"""
RECORD = "int before[9] = {1}; struct Record { int id; Function f; } record;"
# Declarations, how `f` is kept, and how it is found again.
DISGUISES = {
    "negated": ("Word kept;", "kept = -(Word)f", "-kept"),
    "taken from a number": ("Word kept; volatile Word n = 7;", "kept = n - (Word)f", "n - kept"),
    "offset in the flash": ("uint16_t kept;", "kept = (Word)f - 0x8000000", "kept + 0x8000000"),
    "offset from a function": ("int kept;", "kept = (Word)f - (Word)small", "(Word)small + kept"),
    "beside a tag": ("Word kept;", "kept = (Word)f * 8 + input", "kept >> 3"),
    "seven bits at a time": (
        "uint8_t kept[5];"
        "API Word join(void) { Word w = 0; for (int i = 5; i--;) w = w << 7 | kept[i]; return w; }",
        "for (int i = 0; i < 5; i++) kept[i] = (Word)f >> 7 * i & 127",
        "join()",
    ),
    "given to longjmp": (
        "jmp_buf context; int kept; API void leave(Function f) { longjmp(context, (int)f); }",
        "int value = setjmp(context); if (value) kept = value; else leave(f)",
        "kept",
    ),
    "after the end of a number": (
        'struct { char text[4]; Function f; } kept = {"123"}; char *rest;',
        "strtol(kept.text, &rest, 10); *(Function *)(rest + 1) = f",
        "kept.f",
    ),
    "in a pool that is also walked": (
        "Function pool[4]; API void *pvPortMalloc(size_t size) { return &pool[input]; }",
        "*(Function *)pvPortMalloc(4) = f",
        "pool[input]",
    ),
    "given to a printk that is not Zephyr's": (
        "Function kept; API void printk(const char *format, Function f) { kept = f; }",
        'printk("%F", f)',
        "kept",
    ),
    "in an object that a handle leads to": (
        RECORD + "uint16_t volatile handle;",
        "record.f = f; handle = (Word)&record - 0x20000000",
        "((struct Record *)(0x20000000 + handle))->f",
    ),
    "in an object that a scaled handle leads to": (
        RECORD + "uint8_t handle; char *volatile ram = (char *)0x20000000;"
        "API void name(void *object) { handle = ((char *)object - ram) / 4; }",
        "record.f = f; name(&record)",
        "((struct Record *)(ram + 4 * handle))->f",
    ),
    "in an object whose handle the link works out": (
        RECORD + "Word volatile handle = (Word)&record - 0x20000000;",
        "record.f = f",
        "((struct Record *)(0x20000000 + handle))->f",
    ),
    "printed and copied": (
        "char text[12], copy[12], line[12]; API Word parse(const char *at) {"
        "  Word w = 0; while (*at) w = 10 * w + *at++ - 48; return w; }",
        'sprintf(text, "%u", (Word)f); strcpy(copy, text); snprintf(line, 12, "%s", copy)',
        "parse(line)",
    ),
    "stored through a handle": (
        RECORD + "uint16_t volatile handle;",
        "handle = (Word)&record; ((struct Record *)(0x20000000 + handle))->f = f",
        "record.f",
    ),
    "printed and scanned": (
        "Function kept = small; char text[12];",
        'sprintf(text, "%p", f); sscanf(text, "%p", &kept)',
        "kept",
    ),
    "printed and converted": ("char text[12];", 'sprintf(text, "%u", (Word)f)', "atoi(text)"),
    "printed and read by hand": (
        "char text[12]; API Word parse(const char *at) {"
        "  Word w = 0; while (*at) w = 10 * w + *at++ - 48; return w; }",
        'snprintf(text, 12, "%u", (Word)f)',
        "parse(text)",
    ),
    "in an object whose address is printed": (
        RECORD + "char text[12];",
        'record.f = f; sprintf(text, "%x", (Word)&record)',
        "((struct Record *)strtoul(text, 0, 16))->f",
    ),
    "as a double": ("double volatile kept;", "kept = (Word)f", "(Word)(kept + input)"),
    "copied with the characters before it": (
        "struct { int id; char name[8]; Function f; } kept = {.f = small}, first;",
        "first.f = f; memcpy(kept.name, first.name, 12 + input)",
        "kept.f",
    ),
}


def check(monkeypatch, core, parts, *flags):
    monkeypatch.setitem(APPLICATIONS, "disguise", PROGRAM % parts)
    file = build_application("disguise", core, "-O2", *flags)
    report = measure_stack(file)
    if report.total is None:  # Only a link knows that no other address was hidden in a constant.
        [obstacle] = report["start"].obstacles
        assert obstacle.function == "call" and "a call to a computed address" in obstacle.reason
        report = measure_stack(file, plan={"stack": {"calls": {"call": ["<any>"]}}})
    assert 3000 < measured_depth(file) <= report["start"].bytes


@pytest.mark.parametrize(("core", "name"), [*zip(cycle(["m4", "rv32", "m0"]), DISGUISES)])
def test_a_disguised_pointer_is_followed(core, name, monkeypatch):
    check(monkeypatch, core, DISGUISES[name])


def test_a_pointer_in_a_global_register(monkeypatch):
    parts = ('register Function kept __asm("r9");', "kept = f", "kept")
    check(monkeypatch, "m4", parts)


def test_a_thread_local_pointer(monkeypatch):
    declarations = """__thread Function kept; Word block[4];
    API void begin(void) { __asm volatile("mv tp, %0" :: "r"(block)); }
    API void put_local(Function f) { kept = f; }"""
    check(monkeypatch, "rv32", (declarations, "begin(); put_local(f)", "kept"))


def test_an_object_that_the_thread_pointer_leads_to(monkeypatch):
    declarations = """register struct Record *current __asm("tp");
    API void begin(void) { current = &record; }"""
    check(monkeypatch, "rv32", (RECORD + declarations, "begin(); current->f = f", "record.f"))
