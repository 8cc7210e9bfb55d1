"""Links in process: bytes in and out, side by side, and without leaks."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from linking import compile_, ld
from support import run

import fitlink

START = ".globl _start\n_start: mov $60, %eax\nmov value, %edi\nsyscall"
VALUE = ".data\n.globl value\nvalue: .long 7\n.size value, 4"


@pytest.fixture
def objects():
    return [
        Path(compile_(name, text)).read_bytes() for name, text in (("a.s", START), ("b.s", VALUE))
    ]


def test_bytes_paths_and_the_command_agree(objects):
    ld("a.o", "b.o", "-o", "command")
    expected = Path("command").read_bytes()
    assert bytes(fitlink.link([bytearray(objects[0]), Path("b.o")]).image) == expected
    assert bytes(fitlink.link(objects, output="out").image) == expected
    run("./out", status=7)


def test_symbols_and_sections(objects):
    linked = fitlink.link(
        objects, script=b"SECTIONS { .text 0x10000 : { *(.text) } .data 0x20000 : { *(.data) } }"
    )
    assert (linked.symbols["value"].address, linked.symbols["value"].size) == (0x20000, 4)
    assert linked.sections[".text"].address == 0x10000
    assert linked.read(".data") == b"\7\0\0\0"


def test_a_single_path_is_not_taken_for_a_list():
    with pytest.raises(TypeError, match="inputs must be a list"):
        fitlink.link("a.o")


def test_links_in_threads_do_not_disturb_each_other(objects):
    def link(number):
        return (
            fitlink.link(objects, args=[f"--defsym=n={number}", "--threads=2"]).symbols["n"].address
        )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(link, range(100))) == list(range(100))


def test_links_leak_nothing(objects):
    def resources(rounds):
        for _ in range(rounds):
            fitlink.link(["a.o", "b.o"], output="out", args=["--threads=2"])
            with pytest.raises(fitlink.LinkError):
                fitlink.link(objects[:1])
        gc.collect()
        size = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        return len(os.listdir("/proc/self/fd")), len(gc.get_objects()), size

    before, after = resources(50), resources(300)
    assert after[0] == before[0]
    assert after[1] - before[1] < 300  # Fewer than one a round.
    assert after[2] - before[2] < 300 * (256 << 10)  # Less than one arena a round.


@pytest.mark.parametrize("words", [[], ["-r"], ["-Map=map"], ["--require-defined=absent"]])
def test_a_link_is_freed_without_the_cycle_collector(objects, words):
    run("ar", "rcs", "libb.a", "b.o", compile_("large.s", ".data\n.fill 100000, 1, 1"))
    gc.disable()
    try:
        with suppress(fitlink.LinkError):
            fitlink.link(["a.o", "libb.a"], args=words, map_inputs=True)
        assert os.path.abspath("libb.a") not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


def test_mapped_inputs_give_the_same_image(objects):
    files = ["a.o", "b.o", compile_("large.s", ".data\n.fill 100000, 1, 1")]
    assert fitlink.link(files, map_inputs=True).image == fitlink.link(files).image


def test_every_public_name_can_be_imported():
    assert all(getattr(fitlink, name) for name in dir(fitlink))
    assert {"link", "load", "measure", "place"} <= set(dir(fitlink))
