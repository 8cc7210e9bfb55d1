"""gcc's code for an accelerator is compiled in the link, with or without -flto."""

import re
from pathlib import Path

import pytest
from linking import Elf, compile_, drive
from support import run

OPENMP = ["-fopenmp", "-foffload=nvptx-none", "-O1", "-fno-pie", "-no-pie"]
OPENMP += ["-foffload-options=nvptx-none=-Wa,--no-verify"]  # A newer ptxas refuses sm_35.
KERNEL = """int %s(void) { int x = 0;
#pragma omp target map(tofrom : x)
  x = %d;
  return x; }"""
MAIN = "int a(void), b(void), c(void); int main(void) { return a() + b() + c(); }"


def build(optimised, *options, **expected):
    for value, name in enumerate("abc", 1):
        compile_(f"{name}.c", KERNEL % (name, value), *OPENMP, *["-flto"] * (name in optimised))
    run("gcc-ar", "rc", "libab.a", "a.o", "b.o")
    return drive(*OPENMP, compile_("main.c", MAIN), "libab.a", "c.o", *options, **expected)


@pytest.mark.parametrize("optimised", ["", "bc"])
def test_the_hosts_table_is_in_the_order_of_the_devices(optimised):
    build(optimised)
    run("./out", status=6)
    image = Elf()
    names = {symbol["st_value"]: name for name, symbol in image.symbols.items()}
    table = image.sections[".gnu.offload_funcs"].data()
    on_host = [names[int.from_bytes(table[i : i + 8], "little")][0] for i in range(0, 24, 8)]
    on_device = re.findall(rb"\0(\w)\$_omp_fn\$0(?=\0)", Path("out").read_bytes())
    assert on_host == [name.decode() for name in on_device]
    assert sorted(on_host) == ["a", "b", "c"]


def test_such_a_file_is_not_compiled_apart():
    said = build("c", "-Wl,--wrap=c,--defsym=__wrap_c=a", status=1).stderr
    assert "c.o: holds code for an accelerator" in said
