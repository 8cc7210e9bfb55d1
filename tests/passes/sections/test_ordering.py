"""Ordering sections by a list of symbols or by a profile, and keeping .text's prefixes."""

import random
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

PROGRAM = """
int first = 1, second = 2;
__attribute__((cold)) int rare(void) { return first; }
static int local(void) { return second; }
int twin(void) { return 7; }
int plain(void) { return local(); }
int copy(void) { return 7; }
__attribute__((hot)) int often(void) { return 4; }
int main(void) { return rare() + plain() + often() + twin() + copy() != 21; }
"""
FLAGS = "-O2", "-fno-inline", "-fno-ipa-icf", "-fno-ipa-pure-const", "-ffunction-sections"


def in_order(names, path="out"):
    return sorted(names, key=Elf(path).address)


def functions(sizes, more=""):
    text = "".join(
        f'.section .text.{name}, "ax"; .globl {name}; {name}: .zero {size}\n'
        for name, size in sizes.items()
    )
    return compile_("a.s", text + more, compiler="clang-22")


def test_listed_symbols_come_first_whatever_their_sections_are_called():
    source = compile_("a.c", PROGRAM, *FLAGS, "-fdata-sections", "-fno-toplevel-reorder")
    write("order", "# hot\r\n  plain \r\n\r\nlocal\nmain\nplain\ncopy\nrare\nsecond\n")
    flags = "-Wl,--symbol-ordering-file=order,--icf=all,--dependency-file=deps,-Map=map"
    assert not drive(source, flags).stderr
    run("./out")
    expected = ["plain", "local", "main", "twin", "rare", "often"]
    assert in_order(expected) == expected
    assert in_order(["first", "second"]) == ["second", "first"]
    assert "order" in Path("deps").read_text()


def test_a_scripts_rules_and_its_tables_stay_as_they_are():
    source = functions(dict.fromkeys(["a1", "a2", "k1", "k2", "s1", "s2", "b1", "b2"], 4))
    rules = "*(.text.a*) KEEP(*(.text.k*)) *(SORT(.text.s*)) *(.text*)"
    write("a.ld", f"SECTIONS {{ .text : {{ {rules} }} }}")
    ld(source, "-Ta.ld", "--symbol-ordering-file", write("order", "b2\ns2\nk2\na2"), "-o", "out")
    expected = ["a2", "a1", "k1", "k2", "s1", "s2", "b2", "b1"]
    assert in_order(expected) == expected


def test_symbols_that_are_not_in_the_output_are_warned_of():
    words = functions({"_start": 1, "dead": 1}), "--gc-sections", "--symbol-ordering-file=order"
    write("order", "_start\ndead\nabsent\n")
    message = ld(*words).stderr
    assert "order: 2 of its 3 symbols" in message and "dead" in message and "absent" in message
    assert not ld(*words, "--no-warn-symbol-ordering").stderr


@pytest.mark.parametrize("seed", range(6))
def test_a_call_graph_is_clustered_as_lld_clusters_it(seed):
    chance = random.Random(seed)
    sizes = {f"f{i}": chance.choice([16, 300, 5000, 400_000]) + i for i in range(30)}
    pairs = dict.fromkeys(tuple(chance.choices(list(sizes), k=2)) for _ in range(45))
    calls = [(*pair, chance.randrange(1, 10 ** chance.randint(2, 6))) for pair in pairs]
    source = functions(sizes, "".join(f".cg_profile {a}, {b}, {n}\n" for a, b, n in calls))
    write("calls", "".join(f"{a} {b} {n}\n" for a, b, n in calls))
    run("ld.lld-22", source, "--call-graph-profile-sort=hfsort", "-o", "theirs")
    for flag in ("--call-graph-profile-sort", "--call-graph-ordering-file=calls"):
        ld(source, flag, "-o", "out")
        assert in_order(sizes) == in_order(sizes, "theirs") != list(sizes)
    ld(source, "--call-graph-profile-sort=none", "-o", "out")
    assert in_order(sizes) == list(sizes)


def test_the_symbol_file_comes_before_the_profile():
    source = functions(dict.fromkeys("abcd", 8), ".cg_profile c, b, 10")
    write("order", "d")
    ld(source, "--call-graph-profile-sort=cdsort", "--symbol-ordering-file=order", "-o", "out")
    assert in_order("abcd") == list("dcba")


@pytest.mark.parametrize("line", ["a b", "a b c", "a b 1 2", "a b -1"])
def test_a_malformed_call_is_refused(line):
    flag = "--call-graph-ordering-file=" + write("calls", f"a b 1\n{line}\n")
    assert "calls:2: expected a caller" in ld(functions({"a": 1}), flag, status=1).stderr


def test_text_prefixes_may_be_kept():
    drive(compile_("a.c", PROGRAM, *FLAGS), "-Wl,-z,keep-text-section-prefix")
    run("./out")
    output = Elf()
    homes = {"rare": ".text.unlikely", "often": ".text.hot", "plain": ".text"}
    for name, home in homes.items():
        assert output.file.get_section(output.symbols[name]["st_shndx"]).name == home
