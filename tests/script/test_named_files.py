"""Rules that name a file without wildcards."""

import os

import pytest
from script.board import agreed, assemble, link, peer, refusal, section
from support import run

SCRIPT = """ENTRY(reset) SECTIONS { .text 0 : { KEEP(%s(.vectors)) *(.text .rodata) }
  .data : { *(.data) } .bss : { *(.bss) } }"""


def startup(path):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return assemble(section(".vectors", 8), path)


@pytest.mark.parametrize("name", ["startup.o", "startup.c.obj", "startup", "libstartup.a"])
@pytest.mark.parametrize("options", [[], ["--gc-sections"], ["-r"]])
def test_a_missing_file_is_an_error(name, options):
    words = [startup("obj/startup.o"), assemble(), *options]
    failure = refusal(SCRIPT % name, *words)
    assert (failure.code, failure.place.split(":")[0]) == ("cannot-read", "app.ld")
    assert name in failure.message
    assert any("obj/startup.o" in note for note in failure.notes) == (name == "startup.o")
    peer(SCRIPT % name, *words, status=1)


def test_a_file_of_any_name_is_linked():
    startup("vectors.lo")
    assert agreed(SCRIPT % "vectors.lo").address("reset") == 9


@pytest.mark.parametrize("command", ["INPUT", "STARTUP"])
def test_a_file_that_the_script_also_adds_is_linked_once(command):
    startup("startup.o")
    assert agreed(f"{command}(startup.o)" + SCRIPT % "startup.o").address("reset") == 9


def test_an_input_in_the_search_path_matches_under_its_own_name():
    startup("board/startup.o")
    assert agreed("INPUT(startup.o)" + SCRIPT % "startup.o", "-Lboard").address("reset") == 9


def test_a_member_matches_only_if_it_is_linked():
    run("arm-none-eabi-ar", "rcs", "libboard.a", startup("obj/startup.o"))
    assert link(SCRIPT % "startup.o", "-uvectors", "libboard.a").symbols["reset"].address == 9
    assert refusal(SCRIPT % "startup.o", "libboard.a").code == "cannot-read"
