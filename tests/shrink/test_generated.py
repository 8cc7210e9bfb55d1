"""Random programs must do the same, and look the same in a debugger, once they are shrunk."""

import re
from pathlib import Path

import pytest
from shrink.generated import RAM, SIZE, TARGETS, build, compare, link
from stack.emulator import measured_depth
from support import run

import fitlink
from fitlink.model.options.shrinking import CODE_TECHNIQUES

GCC_O2, CLANG_O2, GCC_OS, CLANG_OS = 4, 5, 8, 9  # Seeds.


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS, 4)))
def test_results_are_the_same_with_each_technique(seed, target):
    sizes = compare(build(target, seed), ["", *CODE_TECHNIQUES])
    assert sizes["all"] < sizes[""]


@pytest.mark.parametrize("target", ["v6-m", "v7-m", "rv32imac"])
def test_the_stack_bound_is_that_of_the_final_code(target):
    words = build(target, GCC_O2)
    bounds = []
    for options in ([], ["--shrink=no-fold"]):
        symbols = link(words, "-o", "out", *options).symbols
        bounds.append(fitlink.measure_stack("out", entries=["start"]).entries[0].bytes)
    assert "OUTLINED_FUNCTION_shared_0" in symbols
    assert bounds[0] == bounds[1] >= measured_depth("out")


def debug(target, path, *commands):
    """What gdb prints, without addresses. The processor has memory and nothing else."""
    emulator = f"qemu-system-riscv{target[2:4]} -cpu rv{target[2:4]}"
    setup = ["set $gp = (long)&'__global_pointer$'", "set $mstatus = 0x2000"]
    if not target.startswith("rv"):
        emulator, setup = "qemu-system-arm -cpu max", ["set $fpexc = 1 << 30"]
    run(emulator.split()[0], "--version")
    machine = f"{emulator} -M none -m 1G -display none -device loader,file={path},cpu-num=0"
    lines = [
        f"target remote | exec timeout 100 {machine} -S -gdb stdio",
        f"set $sp = {RAM + SIZE}",
        *setup,
    ]
    Path("commands").write_text("\n".join([*lines, *commands, "echo finished\\n", "kill\n"]))
    # qemu may exit before gdb has done with it, and then gdb's status is a failure.
    result = run("gdb-multiarch", "-nx", "-batch", "-x", "commands", path, status=None)
    shown, finished, _ = result.stdout.partition("finished\n")
    assert finished, result.stdout + result.stderr
    return re.sub(r"0x[0-9a-f]+( in)? ?", "", shown)


def stops(target, path):
    """The callers' lines and variables, at the first calls of a function."""
    commands = ["break *mix", "break finish", "set print frame-arguments none"]
    commands += ["continue", "backtrace", "up", "info args"] * 15
    shown = debug(target, path, *commands)
    return re.findall(r"^(?:#\d.*|[ab] = .*)", shown, re.MULTILINE)


@pytest.mark.parametrize(
    ("target", "seed", "form"),
    [
        ("rv32imac", GCC_OS, "-gdwarf-5"),
        ("v7-m", CLANG_O2, "-gdwarf-5"),
        ("v6-m", GCC_O2, "-gdwarf-4"),
        ("rv32imac", CLANG_OS, "-gdwarf-4"),
    ],
)
def test_gdb_shows_the_same_callers(target, seed, form):
    words = build(target, seed, form)
    link(words, "-o", "plain")
    link(words, "-o", "shrunk", "--shrink=no-fold")
    expected = stops(target, "plain")
    assert len(expected) > 30
    assert stops(target, "shrunk") == expected


@pytest.mark.parametrize("target", ["v7-m", "rv32imac"])
def test_a_backtrace_passes_through_outlined_code(target):
    symbols = link(build(target, GCC_OS, "-g"), "-o", "shrunk", "--shrink").symbols
    helpers = {name: each for name, each in symbols.items() if name.startswith("OUTLINED")}
    commands = [f"break *{each.address & ~1}" for each in helpers.values()]
    shown = debug(target, "shrunk", *commands, *["continue", "backtrace"] * 4)
    traces = shown.split("#0 ")[1:]
    assert len(traces) == 4
    for trace in traces:
        assert "OUTLINED_FUNCTION_" in trace.splitlines()[0]
        assert re.search(r"#1 .* at program.c:\d+\n(#.*\n)*#\d+ +start ", trace), trace
