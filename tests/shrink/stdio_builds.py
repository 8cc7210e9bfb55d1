"""Trying each substitution of printf and scanf on each build of the installed C libraries.

    PYTHONPATH=src:tests .venv/bin/python tests/shrink/stdio_builds.py [PART OF A BUILD'S NAME]

updates `shrink/stdio/tested.toml`. A substitution passes if a program that goes through its whole
list of conversions, with every set of flags and several widths, gives the same bytes with it.
"""

import functools
import itertools
import random
import shlex
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from support import ROOT, need, run

from fitlink.api.linking import make_options
from fitlink.driver.shrinking import TrialLinks
from fitlink.model.outcome import Outcome
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.search_paths import Finder
from fitlink.shrink.choices import Choices
from fitlink.shrink.stdio import formats
from fitlink.shrink.stdio.builds import fingerprint
from fitlink.shrink.stdio.choosing import with_substitutions
from fitlink.shrink.stdio.substitutions import SUBSTITUTIONS
from fitlink.shrink.tracing.calls import Tracer

TABLE = ROOT / "src/fitlink/shrink/stdio/tested.toml"
HEADING = "# Written by tests/shrink/stdio_builds.py: what passed on each build, as fingerprints.\n"
CASE = struct.Struct("<8s4i32s40s")
WORDS = [0, 1, -1, 9, 127, 255, 256, -32768, 65535, 123456789, 2**31 - 1, -(2**31)]
WIDE = [*WORDS, 2**32 - 1, 2**32, 10**18, 0x1234_5678_9ABC_DEF0, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 1.5, -1234.5678, 1e-7, 9.9999995, 1e21, 5e-324, float("inf"), float("nan")]
TEXTS = [b"", b"a", b"some words of text", b"\xe9%d"]
INPUTS = [
    *(b"", b" ", b"0", b"-", b"+7 8", b"-129 1", b"0x", b"0x1fG", b"0X7F 9", b"017 8", b"089"),
    *(b"65537,2", b"4294967295 3", b"-2147483649", b"18446744073709551615 4", b"1.5 2", b"1e3"),
    *(b"99999999999999999999999", b"  \t\nabc def", b"]a-z^ 5", b"%5 6", b"\xe9x"),
]
# How a program reaches each engine: its print and scan functions, and whether they take a string.
WAYS_IN = {
    b"_vfprintf_r": ("vfprintf", "vfscanf", 0),
    b"__svfscanf_r": ("vfprintf", "vfscanf", 0),
    b"_svfprintf_r": ("vsnprintf", "vsscanf", 1),
    b"__ssvfscanf_r": ("vsnprintf", "vsscanf", 1),
    b"_vfiprintf_r": ("vfiprintf", "vfiscanf", 0),
    b"_svfiprintf_r": ("vsniprintf", "vsiscanf", 1),
    **dict.fromkeys((b"__d_vfprintf", b"__d_vfscanf"), ("__d_vfprintf", "__d_vfscanf", 0)),
    **dict.fromkeys((b"__f_vfprintf", b"__f_vfscanf"), ("__f_vfprintf", "__f_vfscanf", 0)),
}


class Build(NamedTuple):
    library: str
    compiler: str
    folder: str
    flags: tuple[str, ...]

    def __str__(self):
        return f"{self.library} {self.folder}"

    def has(self, substitution):
        if self.library.startswith("picolibc") != substitution.engine.startswith(
            (b"__d_", b"__f_")
        ):
            return False
        if b"__udivdi3" in substitution.helpers:
            return self.folder.startswith("rv32") and "m" in self.folder
        if substitution.helpers:
            return self.folder.startswith("rv32")
        return bool(substitution.optional_part) == (self.library == "newlib-nano")


def installed_builds():
    newlib, picolibc = "--specs=nosys.specs", "--specs=picolibc.specs"
    libraries = {
        "newlib": [newlib],
        "newlib-nano": [newlib, "--specs=nano.specs", "-u_printf_float", "-u_scanf_float"],
        "picolibc": [picolibc],
        "picolibc-release": [picolibc, "--picolibc-buildtype=release"],
    }
    for compiler in ("arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"):
        for line in run(compiler, "-print-multi-lib").stdout.split():
            folder, _, flags = line.partition(";")
            # qemu-user cannot run Armv8.1-M.
            is_cortex_m = folder.startswith("thumb/") and "-m" in folder and "v8.1" not in folder
            for library, words in libraries.items():
                if is_cortex_m or (folder.startswith("rv32i") and picolibc in words):
                    yield Build(
                        library, compiler, folder, (*flags.replace("@", " -").split(), *words)
                    )


def print_cases(conversions, chance):
    flags = ["".join(some) for n in range(6) for some in itertools.combinations(formats.FLAGS, n)]
    flags += ["0-", "00", "# +0", "  "]
    for letters, lengths in conversions.lengths.items():
        for letter, length, flag, precision in itertools.product(
            letters, lengths, flags, ["", "", ".", ".0", ".3", ".25", ".300", ".*"]
        ):
            width = chance.choice(["", "", "1", "7", "25", "300", "*"])
            is_real = letter in "aAeEfFgG"
            if is_real and precision in (".25", ".300"):  # picolibc overruns a buffer on these.
                continue
            text = f"\xe9%{flag}{width}{precision}{length}{letter}%%%d"
            stars = [chance.choice([-9, -1, 0, 2, 14 if is_real else 30]) for _ in range(2)]
            if is_real:
                kind, value = "f", struct.pack("<d", chance.choice(REALS))
            else:
                kind = "s" if letter == "s" else "l" if length in ("ll", "j") else "w"
                value = struct.pack("<q", chance.choice(WIDE if kind == "l" else WORDS))
            yield value, *stars, text.count("*"), ord(kind), text.encode(), chance.choice(TEXTS)


def scan_cases(conversions, chance):
    for letters, lengths in conversions.lengths.items():
        sets = ["[a-c0]", "[^ ,]", "[]a-]", "[^]1]"] * ("[" in letters)
        for letter, length, width, text in itertools.product(
            [*letters.replace("[", ""), *sets], lengths, ["", "1", "3", "30", "*", "*2"], INPUTS
        ):
            before, after = chance.choice(["", "", " ", "%%"]), chance.choice(["%d", ",%d", " %n"])
            yield b"", 0, 0, 0, ord("n"), f"{before}%{width}{length}{letter}{after}".encode(), text


def cases_for(substitution, conversions=None):
    make = print_cases if substitution.technique == "printf" else scan_cases
    conversions = conversions or substitution.conversions or formats.PRINT_IN_ORDER
    cases = list(make(conversions, random.Random(1)))
    assert not any(conversions.first_outside(case[5]) for case in cases)
    return cases


def check_divisors(program):
    """The routines that stand in for 64-bit division take a divisor of at most 16 bits."""
    addresses = program.executable.addresses
    section_of = program.sections.at
    file = section_of(addresses["__dtoa_engine"][0]).file
    for function in program.executable.code.all:
        if section_of(function.start).file is file:
            for call in Tracer(program, function).transfers.values():
                if [call.target] in (addresses["__udivdi3"], addresses["__umoddi3"]):
                    assert max(call.state.get("a2")) < 1 << 16
                    assert call.state.get("a3") == {0}


class Bench:
    """Links and runs the driver for one build."""

    def __init__(self, build, folder):
        self.build, self.folder = build, Path(folder)
        self.link_words = functools.cache(self._link_words)

    def _link_words(self, way_in):
        build, target = self.build, self.folder / f"{way_in[0]}.o"
        names = zip(("PRINT", "SCAN", "TO_STRING"), way_in, strict=True)
        source = Path(__file__).with_name("stdio_driver.c")
        defines = [f"-D{name}={value}" for name, value in names]
        run(build.compiler, *build.flags, "-Os", "-w", *defines, "-c", source, "-o", target)
        shown = run(
            build.compiler, *build.flags, "-nostartfiles", "-fno-use-linker-plugin", "-###", target
        )
        line = next(line for line in shown.stderr.splitlines() if "collect2" in line)
        words = [word for word in shlex.split(line)[1:] if not word.startswith("-T")]
        return [*words, "--gc-sections", "--shrink=printf", "-z", "max-page-size=4096"]

    def results(self, substitution, cases):
        """The substitution's fingerprint, and each case's output without it and with it."""
        options = make_options([], self.link_words(WAYS_IN[substitution.engine]))
        links = TrialLinks(load_inputs(Finder(options), Outcome(options)))
        plain = links.program(Choices())
        choices = with_substitutions(Choices(), [substitution], plain)
        mark = fingerprint(links.resolved(choices).graph, substitution)
        changed = links.linked(choices)[2]
        if b"__dtoa_engine" in substitution.relies_on:
            check_divisors(plain)
        assert changed.data != plain.image.data
        return mark, self._run(plain.image, cases), self._run(changed, cases)

    def _run(self, image, cases):
        program = self.folder / "driver"
        program.write_bytes(image.data)
        program.chmod(0o755)
        qemu = [need("qemu-riscv32")] if "riscv" in self.build.compiler else [need("qemu-arm")]
        given = b"".join(CASE.pack(*case) for case in cases)
        done = subprocess.run([*qemu, program], input=given, capture_output=True, check=True)
        results = done.stdout.split(b"<end of a case>")[:-1]
        assert len(results) == len(cases)
        return results


def passing_fingerprints(build):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(build, folder)
        for substitution in filter(build.has, SUBSTITUTIONS):
            cases = cases_for(substitution)
            try:
                mark, before, after = bench.results(substitution, cases)
            except subprocess.CalledProcessError as failure:
                print(f"{build}: {substitution.name}: {failure}")
                continue
            wrong = [row for row in zip(cases, before, after, strict=True) if row[1] != row[2]]
            if wrong:
                print(f"{build}: {substitution.name}: {len(wrong)} differ, as {wrong[0]}")
            else:
                yield mark


def main(part=""):
    table = tomllib.loads(TABLE.read_text())
    for build in installed_builds():
        if part in str(build):
            table[str(build)] = " ".join(passing_fingerprints(build))
            rows = [f'"{name}" = "{marks}"\n' for name, marks in sorted(table.items()) if marks]
            TABLE.write_text(HEADING + "".join(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
