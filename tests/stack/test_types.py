"""DWARF's types break the cycles that an untraced call makes, and rule no function out."""

import random

import pytest
from elftools.elf.elffile import ELFFile

from fitlink import measure_stack
from fitlink.elf.image import Image
from fitlink.stack.flow import answers
from fitlink.stack.program import Executable
from fitlink.stack.signatures.declarations import VOID, Declarations
from stack.emulator import measured_depth
from stack.programs import PRELUDE, build

LAYERS = f"""{PRELUDE}
#define USE(n) volatile char pad[n]; touch(pad)
struct timer {{ int due; void (*fire)(struct timer *); }};
struct port {{ char name[6]; const struct ops {{ int id; void (*put)(struct port *); }} *ops; }};
struct timer timers[3], *volatile next;
struct port *ports[2];
KEEP void say(int n) {{ USE(100); ports[n]->ops->put(ports[n]); sink = 0; }}
KEEP void expire(struct timer *timer) {{ USE(200); timer->fire(timer); sink = 0; }}
void uart_put(struct port *port) {{ USE(400); }}
void blink(struct timer *timer) {{ USE(300); say(zero); sink = 0; }}
const struct ops uart_ops = {{1, uart_put}};
struct port uart = {{"uart", &uart_ops}};
%s
void start(void) {{
  ports[zero] = &uart, next = &timers[zero], next->fire = %s;
  expire(next); finish();
}}"""
CAST = "another type"


@pytest.fixture(autouse=True)
def _no_flow(monkeypatch):
    monkeypatch.setattr(answers, "trace_calls", lambda *_: None)


@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("thumb2", "gcc", "-O2 -gdwarf-5"),
        ("thumb1", "gcc", "-O0 -gdwarf-4"),
        ("riscv32", "gcc", "-Os -gdwarf-4"),
        ("aarch64", "gcc", "-O2 -gdwarf-5 -fno-pie"),
        ("thumb2", "clang", "-O2 -gdwarf-5 -ffunction-sections"),
    ],
)
def test_one_layer_calls_another(target, compiler, flags):
    program = build(target, LAYERS % ("", "blink"), *flags.split(), compiler=compiler)
    report, measured = measure_stack(program), measured_depth(program)
    assert 1000 < measured <= report.total < 2 * measured
    assert any(CAST in text for text in report.caveats())


def test_without_dwarf_there_is_no_bound():
    assert measure_stack(build("thumb2", LAYERS % ("", "blink"), "-O2")).total is None


def test_a_function_that_was_cast_is_counted():
    cast = "void odd(struct port *port) { USE(3000); }"
    program = build("thumb2", LAYERS % (cast, "zero ? blink : (void *)odd"), "-O2", "-g")
    assert 3200 < measured_depth(program) <= measure_stack(program).total


@pytest.mark.parametrize(
    "parameters",
    ["struct timer *timer", "void *timer", "struct alarm *alarm", "int a, int b", "int a, ..."],
)
def test_recursion_through_a_pointer_of_a_like_type_has_no_bound(parameters):
    again = f"""struct alarm {{ struct timer timer; int tone; }};
        void again({parameters}) {{ expire(next); sink = 0; }}"""
    program = build("thumb2", LAYERS % (again, "zero ? blink : (void *)again"), "-O2", "-g")
    assert measure_stack(program).total is None


def test_damaged_dwarf_gives_a_report():
    program = build("thumb2", LAYERS % ("", "blink"), "-O2", "-g")
    whole, measured = program.read_bytes(), measured_depth(program)
    with program.open("rb") as file:
        named = map(ELFFile(file).get_section_by_name, (".debug_info", ".debug_loclists"))
        extents = [(one["sh_offset"], one["sh_size"]) for one in named]
    chooser = random.Random(0)
    for _ in range(30):
        data = bytearray(whole)
        for start, size in extents * 3:
            data[start + chooser.randrange(size)] = chooser.randrange(256)
        total = measure_stack(bytes(data)).total
        assert total is None or measured <= total


def test_variables_that_llvm_merges_keep_their_types():
    source = f"{PRELUDE} int left[2], right[3]; void start(void) {{ left[zero] = right[zero]; }}"
    file = build("riscv32", source, "-Os", "-g", compiler="clang", lld=True)
    program = Executable(Image(file.read_bytes()))
    places = {one.name: one.address for one in program.image.symbols}
    assert b".L_MergedGlobals" in places
    declared = Declarations(program)
    types = {declared.static_type(places[name]) for name in (b"left", b"right")}
    assert len(types - {VOID}) == 2
