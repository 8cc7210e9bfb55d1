"""--cluster-calls."""

from targets.riscv.tools import assemble, link, mnemonics


def function(name, body):
    return f'.section .text.{name},"ax"\n.globl {name}\n{name}: {body}\n'


def linked(rule, *arguments):
    source = function("_start", "ret") + function("caller", "call callee\ncall callee\nret")
    source += function("bulk", ".fill 2000, 2, 0x0001") + function("callee", "ret")
    elf = link([assemble(source)], f"SECTIONS {{ .text 0x10000 : {{ {rule} }} }}", *arguments)
    order = sorted(["_start", "caller", "bulk", "callee"], key=elf.address)
    return order, mnemonics(elf).split().count("c.jal")


def test_a_callee_moves_within_a_short_call():
    assert linked("*(.text.*)") == (["_start", "caller", "bulk", "callee"], 0)
    assert linked("*(.text.*)", "--cluster-calls") == (["_start", "caller", "callee", "bulk"], 2)


def test_what_a_script_keeps_or_sorts_stays():
    for rule in ("KEEP(*(.text.*))", "*(SORT_NONE(.text.*))"):
        assert linked(rule, "--cluster-calls") == linked(rule)
