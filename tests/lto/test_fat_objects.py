"""Objects from clang that have both machine code and bitcode."""

import pytest
from linking import Elf, compile_, drive
from support import run

from fitlink.lto.plugins import find_llvm_plugin


@pytest.mark.parametrize(
    ("names_plugin", "flag", "is_optimised"),
    [
        (False, "-O1", False),
        (False, "--fat-lto-objects", True),
        (True, "-O1", True),
        (True, "--no-fat-lto-objects", False),
    ],
)
def test_the_options_choose_which_is_linked(names_plugin, flag, is_optimised):
    flags = "-O2", "-flto", "-ffat-lto-objects"
    sources = {"a.c": "int f(void); int main() { return f(); }", "b.c": "int f(void) { return 0; }"}
    main, member = [compile_(*each, *flags, compiler="clang-22") for each in sources.items()]
    run("llvm-ar-22", "rc", "libb.a", member)
    plugin = [f"-Wl,-plugin,{find_llvm_plugin('').decode()}"] * names_plugin
    drive(main, "libb.a", *plugin, f"-Wl,{flag}", compiler="clang-22")
    run("./out")
    assert ("f" not in Elf().symbols) == is_optimised
    assert ".llvm.lto" not in Elf().sections
