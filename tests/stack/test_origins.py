"""Pointers that are made from numbers, so that no instruction leads back to their source."""

import re
from itertools import cycle

import pytest
from linking import drive, write
from support import ROOT

from fitlink import measure_stack
from fitlink.stack.report import plan_lines
from stack.applications import APPLICATIONS, CORES, SCRIPT, build_application
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build
from stack.test_disguises import PROGRAM, RECORD, check

BITS = """API Word rebuild(Word secret) {
  Word w = 0;
  for (volatile Word bit = 1; bit; bit <<= 1) if (secret & bit) w |= bit, sink = 0;
  return w;
}"""
DIGITS = """char text[9];
API void print(Word w) { for (int i = 8; i--; w >>= 4) text[i] = "0123456789abcdef"[w & 15]; }
API Word parse(void) {
  Word w = 0;
  for (char *at = text; *at; at++) w = 16 * w + (*at > '9' ? *at - 87 : *at - 48);
  return w;
}"""
STREAM = """char text[12]; int length;
API int _write(int file, const char *at, int n) { memcpy(text + length, at, n); return n; }
API Word parse(char *at) { Word w = 0; while (*at > 32) w = 10 * w + *at++ - 48; return w; }"""
HANDLE = RECORD + "Word volatile handle = (Word)&record - %s;"
# Declarations, how `f` is kept, and how it is found again.
REBUILT = {
    "bit by bit": (BITS + "Word kept;", "kept = rebuild((Word)f)", "kept"),
    "in an array": (BITS + "Word kept[4];", "kept[input] = rebuild((Word)f)", "kept[input]"),
    "counted up to": ("Word volatile kept = 0x8000000;", "while (kept != (Word)f) kept++", "kept"),
    "from a stream": (STREAM, 'printf("%u\\n", (Word)f)', "parse(text)"),
    "from a table of digits": (DIGITS, "print((Word)f)", "parse()"),
    "byte by byte": (
        "union { Function f; uint8_t bytes[4]; } kept;",
        "for (int i = 0; i < 4; i++) { volatile uint8_t n = 0;"
        "  while (n != ((Word)f >> 8 * i & 255)) n++; kept.bytes[i] = n; }",
        "kept.f",
    ),
    "loaded through bits": (
        RECORD + BITS + "struct Record *kept;",
        "record.f = f; kept = (void *)rebuild((Word)&record)",
        "kept->f",
    ),
    "stored through digits": (
        RECORD + DIGITS,
        "print((Word)&record); ((struct Record *)parse())->f = f",
        "record.f",
    ),
    "one of two objects": (
        RECORD + DIGITS + "struct Record plain = {0, small}, *volatile kept = &plain;",
        "record.f = f; print((Word)&record); kept = (void *)parse()",
        "kept->f",
    ),
    "stored through an offset": (
        HANDLE % "0x10000000",
        "((struct Record *)(0x10000000 + handle))->f = f",
        "record.f",
    ),
    "offset from a variable": (
        HANDLE % "0x20000000" + "char *volatile ram = (char *)0x20000000;",
        "record.f = f",
        "((struct Record *)(ram + handle))->f",
    ),
}
# Declarations, a statement, and how `deep` is found, whose plain address is nowhere.
HIDDEN = {
    "tag": ("Word volatile kept = (Word)deep + 2;", "", "kept - 2"),
    "tag in code": ("Word volatile kept;", "kept = (Word)deep + 2", "kept - 2"),
    "high tag": ("Word volatile kept = (Word)deep + 0x80000000;", "", "kept & 0x7fffffff"),
    "offset": ("Word volatile kept = (Word)deep - 0x8000000;", "", "kept + 0x8000000"),
}


@pytest.mark.parametrize(("core", "name"), [*zip(cycle(["m4", "rv32", "m0"]), REBUILT)])
def test_a_rebuilt_pointer_is_counted(core, name, monkeypatch):
    check(monkeypatch, core, REBUILT[name])


def assumptions_in_the_manual():
    section = (ROOT / "docs/stack.md").read_text().partition("## What every bound assumes")[2]
    items = re.findall(r"^- (.*(?:\n  .*)*)\.$", section, re.M)
    return [" ".join(item.lower().split()) for item in items]


def test_the_manual_lists_what_is_printed(monkeypatch):
    check(monkeypatch, "m0", REBUILT["loaded through bits"])
    *printed, about_handlers = measure_stack("application.elf").assumptions
    assert [one.lower() for one in printed] == assumptions_in_the_manual()
    assert about_handlers == "no interrupt or signal is handled on this stack"


def relinked(core):
    """What a link of our own reserves for the last application, or None if it has no bound."""
    compiler, *flags = CORES[core]
    flags += ["-O2", "-w", "-nostartfiles", "-Wl,--gc-sections"]
    script = write("own.ld", f"{SCRIPT} SECTIONS {{ .stack : {{ . += __stack_needed; }} >RAM }}")
    said = drive(*flags, "application.c", "-T", script, compiler=compiler, status=None).stderr
    if "a call to a computed address" in said:
        return None
    assert set(assumptions_in_the_manual()) <= set(re.findall("assumes: (.*)", said.lower()))
    return int(said.partition("the stack needs ")[2].split()[0])


def test_a_link_knows_that_no_address_is_hidden(monkeypatch):
    check(monkeypatch, "m4", REBUILT["bit by bit"])
    assert measure_stack("application.elf").total is None
    assert relinked("m4") == measured_depth("out")


@pytest.mark.parametrize(("core", "name"), [*zip(cycle(["m4", "rv32", "m0"]), HIDDEN)])
def test_an_address_that_the_link_added_to(core, name, monkeypatch):
    source = (PROGRAM % HIDDEN[name]).replace("other = deep; other();", "deep();")
    monkeypatch.setitem(APPLICATIONS, "hidden", source.replace("keep(deep)", "keep(0)"))
    file = build_application("hidden", core, "-O2")
    depth, report = measured_depth(file), measure_stack(file)
    if report.total is None:
        [reason] = report["start"].reasons
        assert reason.startswith("call has a call to a computed address")
        report = measure_stack(file, plan={"stack": {"calls": {"call": ["small", "deep"]}}})
    assert 3000 < depth <= report.total
    assert relinked(core) is None


@pytest.mark.parametrize("target", ["aarch64", "x86-64"])
def test_a_computed_call_where_addresses_are_not_followed(target):
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int small(int x) {{ return x; }}
    char *volatile kept = (char *)big + 100;
    void start(void) {{ hook = small; hook(0); ((Function)(kept - 100))(0); finish(); }}"""
    program = build(target, source, "-O2", "-fno-pie")
    assert measured_depth(program) > 900
    [reason] = measure_stack(program)["start"].reasons
    assert reason.startswith("start has a call to a computed address")


@pytest.mark.parametrize("target", ["thumb2", "riscv32", "aarch64"])
def test_several_computed_calls_ask_for_one_fact(target):
    source = f"""{PRELUDE}
    static int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    static int plain(int x) {{ volatile char pad[300]; touch(pad); return x; }}
    char *volatile kept = (char *)big + 1000;
    __attribute__((noipa)) void one(void) {{ ((Function)(kept - 1000))(0); sink = 0; }}
    __attribute__((noipa)) void two(void) {{ ((Function)((char *)hook + zero))(0); sink = 0; }}
    void start(void) {{ hook = plain; one(); two(); finish(); }}"""
    program = build(target, source, "-O2", "-fno-pie")
    entry = measure_stack(program)["start"]
    _, line = plan_lines([entry])
    assert line.startswith('"<computed>" = ') and len(entry.reasons) == 2

    def bound(*names):
        plan = {"stack": {"calls": {"<computed>": list(names)}}}
        return measure_stack(program, plan=plan)["start"].bytes

    assert 300 < bound() < 900 < measured_depth(program) <= bound("big")


@pytest.mark.parametrize(
    ("target", "kept", "address", "is_bounded"),
    [
        ("thumb2", "big", "(char *)offsets + offsets[zero & 1]", True),
        ("aarch64", "big", "(char *)offsets + offsets[zero & 1]", True),
        ("aarch64", "big", "(long)kept & ~3", True),
        ("aarch64", "big + 2", "(long)kept & ~3", False),
        ("aarch64", "big + 1000", "((long)kept - 1000) & ~3", False),
    ],
)
def test_a_table_of_offsets_or_a_mask_hides_nothing(target, kept, address, is_bounded):
    source = f"""{PRELUDE}
    int big(int x) {{ volatile char pad[900]; touch(pad); return x; }}
    extern const int offsets[2];
    __asm(".section .rodata; .balign 4; .type offsets, %object;"
          "offsets: .4byte big - offsets, big - offsets; .size offsets, 8; .text");
    char *volatile kept = (char *){kept};
    void start(void) {{ ((Function)({address}))(0); finish(); }}"""
    program = build(target, source, "-O2", "-fno-pie")
    assert (depth := measured_depth(program)) > 900
    assert measure_stack(program)["start"].bytes == (depth if is_bounded else None)
