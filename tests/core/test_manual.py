"""The examples of the README and of the core's pages, as they are printed."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from linking import compile_, linker_folder, write
from support import ENVIRONMENT, ROOT, run

SCRIPT = """ENTRY(main)
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K }
SECTIONS { .text : { LONG(0x20001000) LONG(main) *(.text*) } >FLASH }"""


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert found
    return found


def firmware(name, source):
    return compile_(name, source, "-mthumb", "-mcpu=cortex-m4", compiler="arm-none-eabi-gcc")


@pytest.fixture
def shell(tmp_path):
    write("hello.c", "int main() { return 0; }")
    write("app.ld", SCRIPT)
    firmware("main.c", "int main() { for (;;); }")
    Path(write("bin/fitlink", f'#!/bin/sh\nexec {sys.executable} -m fitlink "$@"')).chmod(0o755)
    Path("bin/ld.fitlink").symlink_to(f"{linker_folder()}/ld")
    path = f"{tmp_path}/bin:{ENVIRONMENT['PATH']}"
    setting = {**ENVIRONMENT, "PATH": path, "XDG_CACHE_HOME": str(tmp_path)}
    return lambda text: run("sh", "-ec", text, env=setting).stdout


def test_the_readme(shell):
    shell(blocks("README.md", "sh")[1])
    run("./hello")
    assert "main" in Path("app.html").read_text()
    assert run(sys.executable, "-c", blocks("README.md", "python")[0]).stdout.split()[0] == "9"


@pytest.mark.parametrize(("page", "made"), [("linking", "again/hello"), ("reach", "hello")])
def test_shell_examples(shell, page, made):
    for block in blocks(f"docs/{page}.md", "sh"):
        shell(block)
    run(f"./{made}")


def test_the_api_page(shell):
    firmware("main.c", "void draw(void); int main() { draw(); }")
    run("ar", "rcs", "libgfx.a", firmware("gfx.c", "void draw(void) {}"))
    shown = run(sys.executable, "-c", "\n".join(blocks("docs/api.md", "python"))).stdout
    assert shown.startswith("0x9 ")
    assert shown.endswith("\nundefined-symbol draw\n")


def test_the_options_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools/options_page.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/options_page.py"


def test_every_link_between_pages_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
