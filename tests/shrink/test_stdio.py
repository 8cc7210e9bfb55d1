"""Smaller versions of printf and scanf: when they are used, when not, and that they serve."""

import re

import pytest
from linking import write
from shrink import stdio_builds
from shrink.boards import ARM_PICOLIBC, NANO, NEWLIB, NEWLIB_M0, RV32, Firmware
from support import run

from fitlink.shrink.stdio import builds, formats
from fitlink.shrink.stdio.substitutions import SUBSTITUTIONS

SHRINK = "--shrink=printf,scanf"
WRAPPERS = r"""
#define APART __attribute__((noipa))
volatile int one = 1;
APART void say(const char *format, va_list list) { vprintf(format, list); }
APART void note(int level, const char *format, ...) {
    va_list list;
    printf("[%d] ", level);
    va_start(list, format); say(format, list); va_end(list);
}
APART void far(int a, int b, int c, int d, int e, int f, int g, int h, const char *format, ...) {
    char text[40];
    va_list list;
    va_start(list, format); vsnprintf(text, sizeof text, format, list); va_end(list);
    puts(text);
}
APART void pick(int n) {
    const char *format = "none %d\n";
    switch (n) {
    case 0: format = "%o\n"; one++; break;
    case 1: format = "%#x\n"; one += 5; break;
    case 2: format = LAST; one *= 3; break;
    case 3: format = "%c\n"; one ^= 2; break;
    case 4: format = "%+d\n"; one -= 9; break;
    case 5: one = 0; break;
    }
    note(n, format, 65, 2.5);
}
int main(void) {
    int number; char word[8];
    sscanf("-12 words", "%d %7[a-z]", &number, word);
    note(1, one ? "%-6s|%05d\n" : "%s", word, number);
    far(1, 2, 3, 4, 5, 6, 7, 8, "%*lu %%", 9, 42ul);
    for (int n = 0; n < 7; n++) pick(n);
    return 0;
}"""
INTEGERS, FLOATS = r'-DLAST="%u\n"', r'-DLAST="%u %.2f\n"'


@pytest.mark.parametrize(
    ("board", "flags", "least"),
    [
        (NEWLIB, ["-Os"], 25000),
        (NANO, ["-O0"], 15000),
        (NEWLIB_M0, ["-Os"], 25000),
        (ARM_PICOLIBC, ["-O2", "-fno-function-sections"], 8000),
        (RV32, ["-Os", "-msave-restore"], 8000),
        (RV32, ["-O2", "-mcmodel=medany"], 8000),
    ],
)
def test_formats_are_followed_through_wrappers(board, flags, least):
    saved, listing = Firmware(board, WRAPPERS, INTEGERS, *flags).compare(SHRINK)
    assert "kept whole" not in listing
    assert saved > least
    assert int(re.search(r"total +(\d+)", listing)[1]) == pytest.approx(saved, rel=0.1)
    listing = Firmware(board, WRAPPERS, FLOATS, *flags).link(SHRINK)
    assert re.search(r"printf kept whole: .*main.* uses %\.2f", listing)


@pytest.mark.parametrize(("board", "least"), [(NEWLIB, 4000), (RV32, 1900)])
def test_a_program_that_prints_floats_gains_too(board, least):
    assert Firmware(board, WRAPPERS, FLOATS).compare("--shrink=printf")[0] > least


@pytest.mark.parametrize("board", [NEWLIB, NEWLIB_M0])
def test_the_integer_printf_is_dropped_beside_the_full_one(board):
    firmware = Firmware(
        board, 'int main(void) { printf("%.2f", 0.5); fiprintf(stdout, "%x", 26); return 0; }'
    )
    saved, listing = firmware.compare("--shrink")
    assert "_vfiprintf_r" not in firmware.symbols
    assert int(re.search(r"total +(\d+)", listing)[1]) == pytest.approx(saved, rel=0.05)


@pytest.mark.parametrize(
    ("call", "conversion"),
    [
        ('printf("%lld", 1ll << 40)', "%lld"),
        ('printf("%2$d %1$d", 1, 2)', "%2$"),
        ('long long n; sscanf("99999999999", "%lld", &n); printf("%d", (int)(n >> 32))', "%lld"),
    ],
)
def test_what_the_integer_version_of_picolibc_gets_wrong(call, conversion):
    _, listing = Firmware(RV32, f"int main(void) {{ {call}; return 0; }}").compare(SHRINK)
    assert f"uses {conversion}\n" in listing


NOT_CONSTANT = "passes a format that is not constant"
HIDDEN = {
    "a variable": ('const char *f = "%d"; int main() { printf(f, 1); }', NOT_CONSTANT),
    "writable text": ('char f[] = "%d"; int main() { printf(f, 1); }', NOT_CONSTANT),
    "text in the frame": ('int main() { char f[] = "%d"; printf(f, 1); }', NOT_CONSTANT),
    "a result": ('APART char *f() { return "%f"; } int main() { printf(f(), 1.); }', NOT_CONSTANT),
    "a slot that escapes": (
        'APART void set(char **f) { *f = "%f"; }'
        'int main() { char *f = "%d"; set(&f); printf(f, 1.); }',
        NOT_CONSTANT,
    ),
    "a slot that escaped earlier": (
        'char **p; APART void set() { *p = "%f"; } APART void keep(char **f) { p = f; }'
        'int main() { char *f; keep(&f); f = "%d"; set(); printf(f, 1.); }',
        NOT_CONSTANT,
    ),
    "an index": (
        'volatile int n; int main() { char *f[2] = {"%d", "%x"}; f[n] = "%f"; printf(f[0], 1.); }',
        NOT_CONSTANT,
    ),
    "an argument that is changed": (
        'APART void set(char **f) { *f = "%f"; }'
        'APART void w(char *f, ...) { set(&f); printf(f, 1.); }'
        'int main() { w("%d"); }',
        NOT_CONSTANT,
    ),
    "an offset": ('volatile int n; int main() { printf("%%f" + n, 1.); }', NOT_CONSTANT),
    "setjmp": (
        "#include <setjmp.h>\njmp_buf b; APART void go() { longjmp(b, 1); }"
        'int main() { char *volatile f = "%d";'
        'if (setjmp(b)) return printf(f, 1.); f = "%f"; go(); }',
        NOT_CONSTANT,
    ),
    "a pointer to printf": (
        'int (*volatile p)(const char *, ...) = printf; int main() { p("%f", 1.); }',
        "takes the address of printf",
    ),
    "a member before the one that escapes": (
        'struct m { char *f; int n; }; APART void set(int *n) { n[-1] = (int)"%f"; }'
        "APART void w(long long a, long long b, long long c, long long d, struct m m)"
        '{ set(&m.n); printf(m.f, 1.); } int main() { w(1, 2, 3, 4, (struct m){"%d"}); }',
        NOT_CONSTANT,
    ),
    "a wrapper at a fixed address": (
        '__attribute__((section(".init"))) void w(char *f) { printf(f, 1.); } int main() {}',
        "w is named or kept by an option or the script",
    ),
    "a pointer to a wrapper": (
        "static APART void w(char *f) { printf(f, 1.); }"
        'APART void use(void (*p)(char *)) { p("%f"); }'
        'int main() { w("%d"); use(w); }',
        "takes the address of w",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("board", "case"),
    [*((RV32, case) for case in HIDDEN), *((NEWLIB, case) for case in [*HIDDEN][4::2])],
)
def test_a_format_that_cannot_be_seen_keeps_floats(board, case):
    source, reason = HIDDEN[case]
    firmware = Firmware(board, source, "-DAPART=__attribute__((noipa))")
    assert reason in firmware.link(SHRINK)
    assert {"_dtoa_r", "__dtoa_engine"} & firmware.symbols.keys()


def test_a_format_that_a_handler_of_exceptions_sees():
    source = """__attribute__((noipa)) void risk(int n) { if (n) throw n; }
    int main() {
        const char *volatile format = "%d\\n";
        try { risk(0); format = "%f\\n"; risk(1); format = "%x\\n"; } catch (...) {}
        printf(format, 1.5);
    }"""
    assert NOT_CONSTANT in Firmware(NEWLIB, source, name="main.cc").link(SHRINK, "-lstdc++")


def test_the_reason_names_the_line():
    firmware = Firmware(NEWLIB, 'char f[] = "%d";\nint main(void) {\n printf(f, 1);\n return 0; }')
    assert f"printf: printf kept whole: main.c:5 {NOT_CONSTANT}\n" in firmware.link(SHRINK)


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("-uprintf", "others may call it"),
        ("--shrink-exclude=_vfprintf_r", "--shrink-exclude names it"),
        ("--no-gc-sections", "without --gc-sections"),
    ],
)
def test_options_that_keep_it_whole(option, reason):
    firmware = Firmware(NEWLIB, 'int main(void) { return printf("%d", 1); }')
    assert reason in firmware.link(SHRINK, option, "--defsym=__end__=end")
    assert "_dtoa_r" in firmware.symbols


def test_names_are_not_enough():
    """The integer version differs from the one that was tested, by a byte of a constant."""
    firmware = Firmware(NEWLIB, 'int main(void) { return printf("%x", 10); }')
    archive = run(NEWLIB.compiler, *NEWLIB.cpu, "-print-file-name=libc.a").stdout.strip()
    member = next(each for each in run("ar", "t", archive).stdout.split() if "-vfiprintf" in each)
    run("ar", "x", archive, member)
    with open(member, "rb") as file:
        write("changed.o", file.read().replace(b"abcdef", b"Abcdef"))
    firmware.words.insert(0, "changed.o")
    assert "not tested" in firmware.link(SHRINK)
    firmware.words[0] = member
    assert "kept whole" not in firmware.link(SHRINK)


@pytest.mark.parametrize(
    ("text", "outside"),
    [
        (b"100%% %-08.3lx %*.*s %p", None),
        (b"%%f %%%f", b"%f"),
        (b"50%", b"%"),
        (b"%5%", b"%5%"),
        (b"%'d", b"%'"),
        (b"%ls", b"%ls"),
        (b"%n", b"%n"),
        (b"%1000d", b"%1000"),
    ],
)
def test_reading_a_format(text, outside):
    assert formats.PRINT_WORDS.first_outside(text) == outside


def test_a_set_in_scanf_holds_no_conversion():
    assert formats.SCAN_WORDS.first_outside(b"%[]%f] %*[^]%f]") is None
    assert formats.SCAN_WORDS.first_outside(b"%[a]%f") == b"%f"
    assert formats.SCAN_WORDS.first_outside(b"%[^]") is not None


def test_the_table_of_builds_comes_from_a_comparison_that_can_fail(tmp_path):
    build = next(
        one for one in stdio_builds.installed_builds() if str(one) == "picolibc rv32imac/ilp32"
    )
    bench = stdio_builds.Bench(build, tmp_path)
    integer = next(each for each in SUBSTITUTIONS if each.name == "__d_vfprintf>__i_vfprintf")
    cases = stdio_builds.cases_for(integer, formats.PRINT_INTEGERS)[::7]
    mark, before, after = bench.results(integer, cases)
    assert mark in builds.tested_fingerprints()
    wrong = [case[5] for case, old, new in zip(cases, before, after, strict=True) if old != new]
    assert wrong
    assert all(map(integer.conversions.first_outside, wrong))
