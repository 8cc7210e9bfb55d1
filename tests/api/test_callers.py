"""The API shares its caller's process, and must neither end it nor fill its memory."""

import gc
import os
import sys
from pathlib import Path

import pytest
from linking import compile_, write
from support import run

import fitlink
from fitlink import containers
from fitlink.diagnostics import demangle
from fitlink.files import Outputs
from fitlink.passes.inputs.search_paths import Finder
from fitlink.passes.messages import source_lines

START = ".globl _start\n_start: ret\n"


def is_mapped(name):
    return os.path.abspath(name) in Path("/proc/self/maps").read_text()


def test_results_outlive_their_files():
    linked = fitlink.link([compile_("a.s", START)], output="out")
    expected = Path("out").read_bytes()
    containers.create({"host": expected}, "bundle", host=False)
    fitlink.save(fitlink.Module("data", expected), "module.o")
    [entry], module, report = (
        containers.read("bundle"),
        fitlink.load("module.o"),
        fitlink.size("out"),
    )
    for name in ("out", "bundle", "module.o"):
        assert not is_mapped(name)
        os.truncate(name, 0)
    assert linked.image == entry.read() == bytes(module.blob) == expected
    assert linked.symbols["_start"].address == linked.elf.entry
    assert report.flash.used


@pytest.mark.parametrize("map_inputs", [False, True])
def test_a_large_input_is_mapped_only_on_request(map_inputs, monkeypatch):
    large = compile_("a.s", START)
    os.truncate(large, 3 << 30)
    seen = []
    monkeypatch.setattr(Finder, "check_unchanged", lambda _: seen.append(is_mapped(large)))
    assert fitlink.link([large], map_inputs=map_inputs).read(".text") == b"\xc3"
    assert seen == [map_inputs]


@pytest.mark.parametrize(
    "mistake", ["absent.o", "cut.o", "--require-defined=absent", "-Tbad.ld", "-Map=absent/map"]
)
def test_an_error_does_not_hold_its_link(mistake):
    def links():
        return sum(isinstance(each, Finder) for each in gc.get_objects())

    program = compile_("a.s", START)
    write("cut.o", Path(program).read_bytes()[:-70])
    write("bad.ld", "MEMORY { m : o = 0, l = 0 } SECTIONS { .text : { *(.text) } >m }")
    gc.collect()
    gc.disable()
    try:
        before = links()
        with pytest.raises(fitlink.LinkError) as failure:
            fitlink.link(args=[program, mistake])
        assert failure.value.diagnostics and links() == before
    finally:
        gc.enable()


def test_an_exception_after_any_call_leaves_no_draft():
    """A signal's handler runs when a function is entered, or when one of C's returns."""

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(countdown, None) is None:
            raise KeyboardInterrupt

    for calls in range(1000):
        countdown = iter(range(calls))
        try:
            sys.setprofile(interrupt)
            Outputs().write("out", b"whole")
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert [path.read_bytes() for path in Path().iterdir()] in ([], [b"whole"])
            assert os.listdir() in ([], ["out"])
    assert 10 < calls < 999


def test_a_very_deep_name_stays_mangled():
    name = "_Z1fI" + "1AI" * 30_000 + "i" + "E" * 30_000 + "Evv"
    program = compile_("a.s", f"{START}.globl {name}\n{name}: ret")
    run(sys.executable, "-m", "fitlink", "link", program, "-Map=map")
    assert name in Path("map").read_text()


def nested_pairs(depth):
    """The name of f(P<P<...>, P<...>>), each of whose levels repeats the one below."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    numbers = [
        (digits[level // 36] + digits[level % 36]).removeprefix("0") for level in range(depth)
    ]
    return ("_Z1f1PI" + "S_I" * depth + "iiE" + "".join(f"S{n}_E" for n in numbers)).encode()


def test_a_name_that_doubles_at_each_level_stays_mangled():
    assert demangle(nested_pairs(1)) == "f(P<P<int, int>, P<int, int>>)"
    assert demangle(nested_pairs(12)).count("int") == 2 << 12
    assert demangle(nested_pairs(60)) == nested_pairs(60).decode()
    harmless = "_Z1f" + "".join(f"1{name}" for name in "abcdefghijk") + "S1_S2_S3_S4_S5_S6_" * 30
    assert demangle(harmless.encode()).endswith(", c, d, e, f, g, h)")


def test_many_errors_read_their_object_once(monkeypatch):
    reads = []
    for name in ("symbols_of", "line_sections"):
        real = getattr(source_lines, name)
        monkeypatch.setattr(
            source_lines, name, lambda *all, real=real: reads.append(1) or real(*all)
        )
    lines = [f"void gone{n}(void); void f{n}(void) {{ gone{n}(); }}" for n in range(1, 41)]
    program = compile_("a.c", "\n".join(lines), "-g", "-ffunction-sections")
    with pytest.raises(fitlink.LinkError) as failure:
        fitlink.link([program], args=["--error-limit=0", "-e0"])
    places = [each.notes[0] for each in failure.value.diagnostics]
    assert places == [f"referenced by a.o, in f{n}, at a.c:{n}" for n in range(1, 41)]
    assert len(reads) == 2


def test_names_stay_text_in_a_csv_file():
    names = ["=1+1", "@SUM(A1)", "+1", "-1", "'=1", "a;=1", 'a,"b', "'plain"]
    plan = {"memory": {"ram": {"size": 64}}, "buffer": {name: {"size": 8} for name in names}}
    placed = fitlink.place(plan)
    cells = [line.rsplit(",", 4)[0] for line in placed.to_csv().splitlines()[1:]]
    expected = ["'=1+1", "'@SUM(A1)", "'+1", "'-1", "''=1", '"a;=1"', '"a,""b"', "'plain"]
    assert sorted(cells) == sorted(expected)
    assert fitlink.place(write("again.csv", placed.to_csv())).addresses == placed.addresses


@pytest.mark.parametrize("map_inputs", [False, True])
def test_the_output_is_mapped_only_on_request(map_inputs):
    linked = fitlink.link([compile_("a.s", START)], output="out", map_inputs=map_inputs)
    assert is_mapped("out") == map_inputs
    assert bytes(linked.image) == Path("out").read_bytes()
