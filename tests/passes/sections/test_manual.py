"""The examples of docs/folding.md and docs/relocatable.md."""

from linking import Elf, write
from manual import examples, shell
from support import run


def test_folding():
    source = """#include <vector>
        std::vector<int *> a; std::vector<char *> b;
        int main() { a.push_back(0); b.push_back(0); return a.size() - b.size(); }"""
    write("lists.cc", source)
    assert "removing identical section lists.o:(.text._ZNSt6vector" in shell(
        *examples("docs/folding.md", "sh")
    )
    run("./lists")


def test_relocatable():
    write("main.c", "int part(void); int main(void) { return part(); }")
    write("part.c", "int part(void) { return 7; }")
    shell(*examples("docs/relocatable.md", "sh"))
    for name in ("program", "movable", "small"):
        run(f"./{name}", status=7)
    assert ".rela.text" in Elf("movable").sections
    assert Elf("small").sections[".debug_info"].compressed
