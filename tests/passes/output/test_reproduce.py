"""`--reproduce` writes an archive from which a link can be repeated elsewhere."""

import os
from pathlib import Path

from linking import compile_, ld, linker_folder
from support import run


def test_a_reproducer_repeats_the_link_without_the_originals():
    compile_("project/my main.c", "int main() { return 7; }")
    flags = "-Wl,--reproduce=../again.tar,-Map,map"
    run("gcc", f"-B{linker_folder()}", "my main.o", flags, "-o", "../out", cwd="project")
    os.rename("project", "gone")
    run("tar", "xf", "again.tar")
    ld("@response.txt", cwd="again")
    assert Path("again/out").read_bytes() == Path("out").read_bytes()
    assert sorted(os.listdir("again")) == ["out", "response.txt", "root", "version.txt"]


def test_a_failed_link_is_reproduced_too():
    twice = [compile_(name, ".globl _start\n_start: ret") for name in ("a.s", "b.s")]
    failed = ld(*twice, "--reproduce=again.tar", status=1)
    run("tar", "xf", "again.tar")
    assert ld("@response.txt", cwd="again", status=1).stderr == failed.stderr


def test_a_repeated_link_leaves_the_first_ones_files_alone():
    image = Path("image.hex").absolute()
    source = compile_("a.s", ".globl _start\n_start: ret")
    ld(source, f"--also-write={image}", "--reproduce=again.tar")
    image.unlink()
    run("tar", "xf", "again.tar")
    ld("@response.txt", cwd="again")
    assert Path("again/a.out").read_bytes() == Path("a.out").read_bytes()
    assert not image.exists()


def test_an_import_library_is_stored():
    text = ".syntax unified; .globl f, __acle_se_f; .type f, %function\n"
    text += ".type __acle_se_f, %function; f: __acle_se_f: bx lr"
    source = compile_("a.s", text, "-mcpu=cortex-m33", compiler="arm-none-eabi-gcc")
    words = source, "-ef", "--cmse-implib", "--section-start=.gnu.sgstubs=0x20000"
    ld(*words, "--out-implib=old.o")
    ld(*words, "--in-implib=old.o", "--reproduce=again.tar")
    os.remove("old.o")
    run("tar", "xf", "again.tar")
    ld("@response.txt", cwd="again")
    assert Path("again/a.out").read_bytes() == Path("a.out").read_bytes()


def test_side_files_are_known_however_they_are_spelt():
    source = compile_("a.s", ".globl _start\n_start: ret")
    ld(source, "--dependency-f=rule", "--Ma", "map", "--defsym", "Map=1", "--reproduce=again.tar")
    run("tar", "xf", "again.tar")
    ld("@response.txt", cwd="again")
    assert sorted(os.listdir("again")) == ["a.out", "response.txt", "root", "version.txt"]
    assert Path("again/a.out").read_bytes() == Path("a.out").read_bytes()
