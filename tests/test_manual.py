"""The examples of the README and of the core's pages, as they are printed."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from linking import compile_, write
from manual import examples, python, shell
from support import ROOT, run

SCRIPT = """ENTRY(main)
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K }
SECTIONS { .text : { LONG(0x20001000) LONG(main) *(.text*) } >FLASH }"""
COPIER = """#include <string.h>
int main(int size, char **at) { memcpy(at[0], at[1], size); for (;;); }"""


def firmware(name, source):
    return compile_(name, source, "-mthumb", "-mcpu=cortex-m4", compiler="arm-none-eabi-gcc")


@pytest.fixture
def sources():
    write("hello.c", "int main() { return 0; }")
    write("app.ld", SCRIPT)
    firmware("main.c", "int main() { for (;;); }")


def test_the_readme(sources):
    write("main.c", COPIER)
    shell(examples("README.md", "sh")[1])
    run("./hello")
    assert "memcpy" in Path("app.html").read_text()
    assert python(*examples("README.md", "python")).split()[0] == "9"


@pytest.mark.parametrize(
    ("page", "made"),
    [("linking", "again/hello"), ("reach", "hello"), ("debugging", "hello"), ("ordering", "hello")],
)
def test_shell_examples(sources, page, made):
    for block in examples(f"docs/{page}.md", "sh"):
        shell(block)
    run(f"./{made}")


def test_the_api_page(sources):
    firmware("main.c", "void draw(void); int main() { draw(); }")
    run("ar", "rcs", "libgfx.a", firmware("gfx.c", "void draw(void) {}"))
    shown = python(*examples("docs/api.md", "python"))
    assert shown.startswith("0x9 ")
    assert shown.endswith("\nundefined-symbol draw\n")


def test_the_options_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools/options_page.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/options_page.py"


def test_every_link_between_pages_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_visa_page():
    shutil.copytree(ROOT / "tests/visa/samples", ".", dirs_exist_ok=True)
    given = "kernel_bytes = open('kernel.isa', 'rb').read()"
    shown = python(given, *examples("docs/visa.md", "python"), "print(bytes(linked.image[:4]))")
    assert shown == "b'CISA'\n"
