"""vISA through the same command and function as ELF."""

import os
from pathlib import Path

import pytest
from linking import compile_, ld

import fitlink
from fitlink import visa

SAMPLES = [Path(__file__).parent / "samples" / f"{name}.isa" for name in ("kernel", "mid", "lib")]


def test_the_command_and_the_function_recognise_visa():
    expected = visa.link([(path.name, path.read_bytes()) for path in SAMPLES]).image
    ld(*SAMPLES, "-o", "out")
    assert Path("out").read_bytes() == expected
    assert not os.access("out", os.X_OK)
    assert fitlink.link([SAMPLES[0].read_bytes(), *SAMPLES[1:]]).image == expected


def test_a_missing_kernel_writes_nothing():
    assert "main_k" in ld(*SAMPLES, "--kernel=absent", "-o", "out", status=1).stderr
    assert not Path("out").exists()


def test_visa_and_elf_do_not_mix():
    with pytest.raises(fitlink.LinkError, match=r"kernel\.isa is vISA, a\.o is not"):
        fitlink.link([compile_("a.c", "int x;"), *SAMPLES])


def test_why_live():
    assert "main_k" in fitlink.link(SAMPLES, args=["--why-live=leaf"]).listing
