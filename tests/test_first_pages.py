"""Each kind of user's first page, from an empty folder and with nothing but what it prints."""

import re
from pathlib import Path

from linking import write
from manual import blocks, shell
from support import run

import fitlink
from fitlink import containers


def follow(page):
    """Save each file under the name in its first line, and run the commands."""
    printed = ""
    for language, text in blocks(f"docs/{page}.md"):
        if language == "sh":
            printed += shell(text)
        else:
            write(text.split()[1], text)
    return printed


def test_firmware():
    printed = follow("firmware")
    for image in ("app.elf", "build/app.elf"):
        assert "fitlink" in run("readelf", "-p", ".comment", image).stdout
        assert "memcpy" in fitlink.symbol_map(Path(image).read_bytes())
    assert "-o app.elf" in printed and re.search(r"\d+ +\d+ +main\.c\n", printed)
    assert "Reset_Handler" in printed.rpartition("Budgets")[2]

    script = Path("app.ld").read_text()
    for room, said in [("128", "warning"), ("__stack_needed", "the stack needs")]:
        write("app.ld", script.replace("+= 1K", f"+= {room}"))
        assert said in shell("make -B 2>&1")


def test_host():
    printed = follow("host")
    assert printed.startswith("hello, world\n") and " greet.c\n" in printed
    assert "flash" not in printed


def test_gpu():
    assert "scale(float*, float)" in follow("gpu")
    for library in ("pruned.so", "linked.so"):
        targets = [entry.target for entry in containers.read(library) if entry.size]
        assert targets == ["hipv4-amdgcn-amd-amdhsa--gfx90a"]
