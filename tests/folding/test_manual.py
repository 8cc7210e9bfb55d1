"""The examples of docs/folding.md and docs/relocatable.md."""

import re

from linking import Elf, linker_folder, write
from support import ROOT, run


def run_examples(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    folder = linker_folder()
    commands = "".join(blocks).replace("ld.fitlink", f"{folder}/ld")
    return run("sh", "-ec", commands.replace("$(fitlink ld-dir)", folder)).stdout


def test_folding():
    source = """#include <vector>
        std::vector<int *> a; std::vector<char *> b;
        int main() { a.push_back(0); b.push_back(0); return a.size() - b.size(); }"""
    write("lists.cc", source)
    assert "removing identical section lists.o:(.text._ZNSt6vector" in run_examples("folding.md")
    run("./lists")


def test_relocatable():
    write("main.c", "int part(void); int main(void) { return part(); }")
    write("part.c", "int part(void) { return 7; }")
    run_examples("relocatable.md")
    for name in ("program", "movable", "small"):
        run(f"./{name}", status=7)
    assert ".rela.text" in Elf("movable").sections
    assert Elf("small").sections[".debug_info"].compressed
