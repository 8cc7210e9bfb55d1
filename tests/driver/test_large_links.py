"""What only a large link sets going: reading ahead, threads, streams and giving pages back."""

import random
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, linker_folder, write
from support import run

import fitlink

FILES, FUNCTIONS, INLINES = 16, 900, 300
EXIT = ".globl _start\n_start: call f0_0\nmov $60, %eax\nxor %edi, %edi\nsyscall"


class Program:
    """Two archives of functions that refer to one another at random, and to shared inline ones."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.edges = {}
        members = [compile_(f"m{number}.s", self.source(number)) for number in range(FILES)]
        run("ar", "rcs", "liba.a", *members[: FILES // 2])
        run("ar", "rcs", "libb.a", *members[FILES // 2 :])
        self.words = [compile_("main.s", EXIT), "--start-group", "-L.", "-la", "-lb", "--end-group"]

    def source(self, number):
        lines = [self.function(f"f{number}_{n}", number) for n in range(FUNCTIONS)]
        for n in self.random.sample(range(INLINES), INLINES // 2):
            lines += [f'.section .text.i{n},"axG",@progbits,i{n},comdat', f".weak i{n}"]
            lines.append(f"i{n}: mov ${number}, %eax\nret")
        return "\n".join([*lines, f".weak {','.join(f'i{n}' for n in range(INLINES))}"])

    def function(self, name, number):
        """It returns at once. Some members are never wanted, since only their own refer to them."""
        pick, count = self.random.randrange, 8 if name == "f0_0" else self.random.choice([0, 1, 3])
        files = [self.random.choice([number, 2 * pick(FILES // 2), pick(11)]) for _ in range(count)]
        self.edges[name] = [f"f{file}_{pick(FUNCTIONS)}" for file in files]
        calls = "".join(f"call {callee}\n" for callee in self.edges[name])
        text = f"text {pick(5000):060}"
        return f"""
            .section .rodata.str1.1,"aMS",@progbits,1
            .L{name}: .string "{text}"
            .section .text.{name},"ax"
            .globl {name}
            {name}: .cfi_startproc\nret\nlea .L{name}(%rip), %rax\nmov $i{pick(INLINES)}, %eax
            {calls} .cfi_endproc"""

    def reachable(self):
        found, pending = {"f0_0"}, ["f0_0"]
        while pending:
            fresh = set(self.edges[pending.pop()]) - found
            found |= fresh
            pending += fresh
        return found


def functions(path):
    """Each function's code, with its relocations applied, by its name."""
    listing = run("objdump", "-d", "--no-addresses", "--no-show-raw-insn", "-j.text", path).stdout
    blocks = (block.partition(":\n") for block in listing.split("\n\n"))
    return {
        name[1:-1]: [
            line.split()[-1] for line in code.splitlines() if "call" in line or "$" in line
        ]
        for name, _, code in blocks
        if name.startswith(("<f", "<i"))
    }


@pytest.mark.parametrize("seed", range(2))
def test_it_keeps_what_is_reachable_whoever_does_the_work(seed):
    program = Program(seed)
    ballast = compile_("ballast.s", ".data\n.fill 32 << 20, 1, 1")  # So that pages are given back.
    words = [*program.words, ballast, "--gc-sections", "--eh-frame-hdr", "--build-id"]
    ld(*words, "--threads=1", "-o", "out")
    run("./out")
    kept = {name for name in Elf().symbols if name.startswith("f")}
    assert kept == program.reachable()
    assert FUNCTIONS < len(kept) < (FILES - 2) * FUNCTIONS

    expected = Path("out").read_bytes()
    for threads in (2, 2, 3, 8):
        ld(*words, f"--threads={threads}", "-o", "again")
        assert Path("again").read_bytes() == expected
    for mapped in (False, True):
        linked = fitlink.link(args=[*words, "--threads=4"], map_inputs=mapped)
        assert bytes(linked.image) == expected


def test_members_groups_and_calls_are_those_of_gnu_ld():
    words = [*Program(2).words, "--trace", "--trace"]
    ours, theirs = ld(*words, "--threads=2", "-o", "ours"), run("ld.bfd", *words, "-o", "theirs")

    def members(listing):
        return [line.strip(")").split("(")[-1].split(")")[-1] for line in listing if "(" in line]

    assert members(ours.stdout.split()) == members(theirs.stdout.split())
    assert FILES // 2 < len(members(ours.stdout.split())) < FILES
    mine, others = functions("ours"), functions("theirs")
    assert mine.keys() == others.keys()
    for name, operands in mine.items():  # The first of a function's is an inline one's address.
        assert operands[name.startswith("f") :] == others[name][name.startswith("f") :]


def test_a_damaged_member_matters_only_if_it_is_wanted():
    words = [*Program(3).words, "--threads=2"]
    ld(*words, "-o", "expected")
    archive = bytearray(Path("libb.a").read_bytes())
    archive[archive.rindex(b"\x7fELF") + 40 + 6] = 0x7F  # The last member's e_shoff.
    write("libb.a", bytes(archive))
    ld(*words, "-o", "out")
    assert Path("out").read_bytes() == Path("expected").read_bytes()
    refusal = ld(*words, f"-uf{FILES - 1}_0", status=1)
    assert f"libb.a(m{FILES - 1}.o): damaged ELF file" in refusal.stderr


def test_no_thread_outlives_a_link():
    words = [*Program(4).words, "--threads=4"]
    code = f"""
import os, time, fitlink
for extra in ([], ["--require-defined=absent"], ["-labsent"]):
    try:
        fitlink.link(args={words!r} + extra)
    except fitlink.LinkError:
        print("refused")
    while len(os.listdir("/proc/self/task")) > 1:  # One that has ended is listed a little longer.
        time.sleep(0.001)
"""
    assert run(sys.executable, "-c", code, timeout=30).stdout == "refused\n" * 2


def test_the_first_error_is_that_of_the_first_bad_input():
    words = [compile_("a.s", EXIT), write("bad.o", b"\x7fELF\2\1\1" + bytes(9)), "-labsent"]
    assert "bad.o: damaged" in ld(*words, status=1).stderr


@pytest.mark.parametrize("options", [[], ["--fork"], ["--no-fork"]])
def test_no_process_outlives_a_link(options):
    """The script adopts orphans, so it can count them and wait for their end."""
    source = compile_("a.s", f"{EXIT}\nf0_0: ret\n.data\n.fill 1 << 20, 1, 1")
    code = f"""
import ctypes, os, subprocess
ctypes.CDLL(None).prctl(36, ctypes.c_ulong(1))  # PR_SET_CHILD_SUBREAPER
subprocess.run({[f"{linker_folder()}/ld", source, *options]!r}, check=True, capture_output=True)
try:
    while True:
        print(os.wait()[1])
except ChildProcessError:
    pass
"""
    assert run(sys.executable, "-c", code, timeout=30).stdout == ""
    run("./a.out")


@pytest.mark.parametrize("address", [0, 1, 1 << 62, (1 << 63) + 5, (3 << 62) + 1, (1 << 64) - 9])
def test_every_bit_of_an_address_reaches_a_relocation(address):
    linked = fitlink.link(
        [compile_("a.s", ".data\n.quad far + 8")], args=["-e0", f"--defsym=far={address}"]
    )
    assert int.from_bytes(linked.read(".data"), "little") == address + 8
