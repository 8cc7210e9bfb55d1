"""--cluster-calls."""

import pytest
from targets.riscv.tools import assemble, link, mnemonics


def function(name, body):
    return f'.section .text.{name},"ax"\n.globl {name}\n{name}: {body}\n'


def linked(rule, *arguments, bulk_end="ret", callee="ret"):
    source = function("_start", "ret") + function("caller", "call callee\ncall callee\nret")
    source += function("bulk", f".fill 2000, 2, 0x0001\n{bulk_end}") + function("callee", callee)
    elf = link([assemble(source)], f"SECTIONS {{ .text 0x10000 : {{ {rule} }} }}", *arguments)
    order = sorted(["_start", "caller", "bulk", "callee"], key=elf.address)
    return order, mnemonics(elf).split().count("c.jal")


def test_a_callee_moves_within_a_short_call():
    assert linked("*(.text.*)") == (["_start", "caller", "bulk", "callee"], 0)
    assert linked("*(.text.*)", "--cluster-calls") == (["_start", "caller", "callee", "bulk"], 2)


def test_what_a_script_keeps_or_sorts_stays():
    for rule in ("KEEP(*(.text.*))", "*(SORT_NONE(.text.*))"):
        assert linked(rule, "--cluster-calls") == linked(rule)


@pytest.mark.parametrize("ending", ["ret", "tail _start", "mret", ".option norvc; ret"])
def test_what_follows_a_jump_may_move(ending):
    order, _ = linked("*(.text.*)", "--cluster-calls", bulk_end=ending)
    assert order == ["_start", "caller", "callee", "bulk"]


# The upper half of this `lui` reads as `c.jr ra`.
@pytest.mark.parametrize("ending", ["nop", "call _start", "1: beqz a0, 1b", "lui a0, 0x80820"])
def test_code_that_falls_through_keeps_its_place(ending):
    order, _ = linked("*(.text.*)", "--cluster-calls", bulk_end=ending)
    assert order.index("callee") == order.index("bulk") + 1
    order, _ = linked("*(.text.*)", "--cluster-calls", callee=ending)
    assert order[-1] == "callee"
