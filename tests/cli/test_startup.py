"""What a plain link loads, and the bundle in which a wheel holds it."""

import shutil
import sys
from pathlib import Path

import pytest
from linking import compile_, ld, linker_folder, write
from support import ROOT, run

SLOW = {"collections", "dataclasses", "enum", "functools", "os", "pathlib", "re", "typing"}


def imported(*command, **options):
    listing = run(sys.executable, "-S", "-Ximporttime", *command, **options).stderr
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.mark.parametrize(
    "compiler", ["gcc", "aarch64-linux-gnu-gcc-12", "arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"]
)
def test_a_plain_link_imports_nothing_slow(compiler):
    flags = ["-mcpu=cortex-m4"] * compiler.startswith("arm")
    words = [compile_("a.c", "void _start(void) {}", *flags, compiler=compiler)]
    script = write("a.ld", "SECTIONS { .text : { *(.text) } }")
    for extra in (["--build-id"], ["-T", script]):
        assert not imported(f"{linker_folder()}/ld", *words, *extra) & SLOW


def test_the_bundle_stands_in_for_the_modules():
    shutil.copytree(ROOT / "src/fitlink", "site/fitlink")
    setting = {"PYTHONPATH": ":".join(["site", *sys.path])}
    run(sys.executable, "-S", ROOT / "tools/bundle.py", cwd="site")
    words = [compile_("a.c", "void _start(void) {}"), "--report=report.html"]
    ld(*words, "-o", "expected")
    names = imported(ROOT / "scripts/ld.fitlink", *words, "-o", "out", env=setting)
    assert Path("out").read_bytes() == Path("expected").read_bytes()
    assert "fitlink.startup" in names
    assert not {"fitlink.driver", "fitlink.model.graph"} & names
