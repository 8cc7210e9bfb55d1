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
