"""Folding in a real firmware."""

from pathlib import Path

from passes.sections import firmware
from support import run

import fitlink


def flash(path):
    run("llvm-objcopy-22", "-O", "binary", path, "flash.bin")
    return Path("flash.bin").stat().st_size


def test_containers_boot_in_less_flash_than_the_other_linkers_need():
    arguments = firmware.build()
    fitlink.link(args=[*arguments, "--icf=safe"], output="ours")
    board = ["-M", "mps2-an385", "-nographic", "-semihosting"]
    result = run("qemu-system-arm", *board, "-kernel", "ours", input="")
    assert result.stdout + result.stderr == firmware.EXPECTED
    run("arm-none-eabi-ld", *arguments, "-o", "gnu")
    run("ld.lld-22", *arguments, "--icf=safe", "-O2", "-o", "lld")
    assert flash("ours") < 0.95 * min(flash("gnu"), flash("lld"))
