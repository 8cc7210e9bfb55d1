"""Each build tool finds in the version line what it looks for, in its own way."""

import re
from fnmatch import fnmatchcase

import pytest
from linking import ld

import fitlink

# For each tool, a pattern that means the same as its test. The group is the version that it takes.
READERS = {
    "Linux's Kconfig": r"\AGNU ld .* (\S+)$",
    "glibc's configure": r"GNU ld.* (\d+\.[\d.]*)",
    "Zephyr": r"(?s)GNU ld (?:\(.+\)|version) (\d+\.\d+\.?\d*)",
    "CMake": r"GNU ld (?:\([^)]+\)|version) ([\d.]+)",
    "Meson": r"(?<![\d.])(\d{1,2}(?:\.\d+)+)",
}


@pytest.mark.parametrize("option", ["--version", "-v", "-V"])
def test_tools_take_it_for_a_recent_gnu_ld(option):
    said = ld(option).stdout
    found = {tool: re.search(pattern, said, re.M)[1] for tool, pattern in READERS.items()}
    assert found == dict.fromkeys(READERS, "2.40")
    assert said.startswith("GNU ld")  # GHC
    assert not re.search("LLD|gold|mold", said)
    ancient = ("* [01].*", "* 2.[0-9].*", "* 2.1[01].*")  # libtool
    assert not any(fnmatchcase(said, pattern) for pattern in ancient)


def test_a_person_can_tell_which_linker_it_is():
    first, second = ld("-z", "unheard-of", "--version").stdout.splitlines()
    assert "fitlink" in first
    assert second == f"fitlink v{fitlink.__version__}"


def test_makefile_can_pick_its_emulation():
    """xv6 passes `-m $(shell $(LD) -V | grep elf_i386 | head -n 1)`."""
    assert [line for line in ld("-V").stdout.splitlines() if "elf_i386" in line] == ["   elf_i386"]


@pytest.mark.parametrize("words", [["-A", "cortex-r5"], ["-Acortex-r5"], ["--architecture=arm9"]])
def test_architecture_takes_its_name_with_it(words):
    """ThreadX's build scripts pass it."""
    assert ld(*words, "-v").stdout == ld("-v").stdout


def test_questions():
    assert ld("--print-output-format", "-maarch64linux").stdout == "elf64-littleaarch64\n"
    assert ld("--sysroot=/there", "--print-sysroot").stdout == "/there\n"


@pytest.mark.parametrize(
    ("when", "is_colored"), [("=always", True), ("=never", False), ("", False)]
)
def test_colour(when, is_colored):
    said = ld(f"--color-diagnostics{when}", "absent.o", status=1).stderr
    assert said.startswith("fitlink: \033[1;31merror\033[0m: ") == is_colored
