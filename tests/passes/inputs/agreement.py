"""Build random projects with GNU ld and with fitlink, and compare them.

    PYTHONPATH=src:tests python tests/passes/inputs/agreement.py FIRST_SEED COUNT [FOLDER_TO_KEEP]

Each link must agree in its exit status, its needed libraries and its exported symbols, and the
programs must print the same. `excuses` has the differences that are intended.
"""

import contextlib
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from passes.inputs.excuses import (
    BACKWARD,
    COPIED,
    WITHOUT_LTO,
    Export,
    explain,
    second_turn,
    without_weak_values,
)
from passes.inputs.projects import START, Project

import fitlink

CODE_FLAGS = {"pic": "-fPIC", "pie": "-fPIE", "fixed": "-fno-pie"}
LTO = ["-O1", "-w", "-flto", "-flto-partition=none"]


class Difference(Exception):
    pass


@dataclass
class Result:
    """Of one link. Each export is under its name with its version."""

    linked: bool
    needed: list[str] = field(default_factory=list)
    exports: dict[str, Export] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)  # Those that a library cannot do without.
    said: str = field(default="", compare=False)

    def beside(self, other):
        only = dict(self.exports.items() - other.exports.items()) if other.linked else ""
        return (
            f"needs {self.needed} {self.imports - other.imports or ''} {only} {self.said}"
            if self.linked
            else self.said
        )


def call(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=300, **options)


def make_inputs(link, lto):
    for each in link.all_objects:
        if each.bytecode:
            Path(f"{each.name}.c").write_text(each.c())
            flags = [*LTO, CODE_FLAGS[each.code], *["-fno-lto"] * (not lto)]
            call("gcc", *flags, "-c", f"{each.name}.c", "-o", each.name, check=True)
        else:
            assemble(each.name, each.assembly())
    for name, members in link.archives.items():
        call("ar", "rcs", name, *[each.name for each in members], check=True)
    if link.version_script:
        Path(f"{link.output}.map").write_text(link.version_script)


def assemble(name, text):
    Path(f"{name}.s").write_text(text)
    call("as", "--noexecstack", f"{name}.s", "-o", name, check=True)


def make(link, linker, lto, launchers=None, again=()):
    """Link in the folder that is named for the linker."""
    words = [*link.options, *link.inputs, *again]
    words += [f"--version-script=../{link.output}.map"] * bool(link.version_script)
    with contextlib.chdir(linker):
        Path(f"{link.output}.arguments").write_text(" ".join(words) + "\n")
        if lto:
            kind = next((each for each in ("-shared", "-pie") if each in words), "-no-pie")
            flags = [*LTO, "-nostdlib", kind, *[f"-B{launchers}"] * (linker == "fitlink")]
            done = call("gcc", *flags, "-Wl," + ",".join(words), "-o", link.output)
        elif linker == "gnu":
            done = call("ld.bfd", *words, "-o", link.output)
        else:
            done = link_in_process(words, link.output)
        if done.returncode:
            assert "Traceback" not in done.stderr, done.stderr
            return Result(False, said=done.stderr)
        return read_result(link.output, done.stderr)


def link_in_process(words, output):
    try:
        fitlink.link(args=words, output=output)
    except fitlink.LinkError as refusal:
        return subprocess.CompletedProcess(words, 1, "", str(refusal))
    return subprocess.CompletedProcess(words, 0, "", "")


def read_result(path, said):
    result = Result(True, said=said)
    for line in call("readelf", "-W", "-d", "--dyn-syms", path, check=True).stdout.splitlines():
        words = line.split()
        if "(NEEDED)" in words:
            result.needed.append(words[-1].strip("[]"))
        elif (
            len(words) >= 8
            and words[0][:-1].isdigit()
            and words[6] != "UND"
            and words[4] != "LOCAL"
        ):
            size, kind, binding, visibility = words[2:6]
            result.exports[words[7]] = Export(kind, binding, visibility, int(size))
        elif words[4:7] == ["GLOBAL", "DEFAULT", "UND"] and path != "program":
            result.imports.add(words[7])
    return result


def printed(linker):
    """The exit status, and the records in order. LTO may reorder destructors."""
    settings = {"LD_LIBRARY_PATH": ".", "LD_BIND_NOW": "1"}
    done = subprocess.run("./program", cwd=linker, env=settings, capture_output=True, timeout=60)
    return done.returncode, sorted(struct.iter_unpack("3q", done.stdout))


def compare(seed, launchers, gnu_lto=True):
    """Build one project in the current folder. Return the outcome and any excuses, or raise."""
    for linker in ("gnu", "fitlink"):
        shutil.rmtree(linker, ignore_errors=True)
        os.mkdir(linker)
    assemble("start.o", START)
    excuses = set()
    project = Project(seed)
    for link in project.links:
        make_inputs(link, lto=True)
        ours = make(link, "fitlink", link.has_bytecode, launchers)
        theirs, more = agree(link, ours, gnu_lto)
        excuses |= more
        if not (ours.linked and theirs.linked):
            return ["refused", *excuses]
        if theirs.needed != ours.needed or (more and link.output != "program"):
            shutil.copy(f"fitlink/{link.output}", "gnu")  # One difference must not breed others.
    theirs, ours = printed("gnu"), printed("fitlink")
    if theirs == ours:
        return ["same output" if ours[0] == 0 else "neither program starts", *excuses]
    if without_weak_values(link, theirs[1]) == without_weak_values(link, ours[1]) != []:
        return ["same output", COPIED, *excuses]
    has_lto = gnu_lto and link.has_bytecode
    if make(link, "gnu", has_lto, again=second_turn(link)).linked and printed("gnu") == ours:
        return ["same output", *{*excuses, BACKWARD}]
    if gnu_lto and project.uses_lto:
        return [*{*compare(seed, launchers, gnu_lto=False), WITHOUT_LTO}]
    only = sorted(set(theirs[1]) - set(ours[1])), sorted(set(ours[1]) - set(theirs[1]))
    raise Difference(f"output\n  GNU ld: {theirs[0]} {only[0]}\n  fitlink: {ours[0]} {only[1]}")


def agree(link, ours, gnu_lto):
    """Find a way of linking with GNU ld whose result is ours, and return it with the excuses."""
    results = []
    for lto in dict.fromkeys([gnu_lto and link.has_bytecode, False]):
        lacks_lto = link.has_bytecode and not lto
        if lacks_lto:
            make_inputs(link, lto=False)
        for again in ([], second_turn(link)):
            results.append(make(link, "gnu", lto, again=again))
            excuses = explain(
                link, results[-1], ours, has_second_turn=bool(again), lacks_lto=lacks_lto
            )
            if excuses is not None:
                excuses |= {BACKWARD} if again else set()
                return results[-1], excuses | ({WITHOUT_LTO} if lacks_lto else set())
    lines = [f"GNU ld: {results[0].beside(ours)}", f"fitlink: {ours.beside(results[0])}"]
    raise Difference("\n  ".join([link.output, *lines]))


def campaign(seeds, launchers, kept=None):
    """Yield what came of each seed. The folder of one that differs is copied into `kept`."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                yield compare(seed, launchers)
            except Difference as difference:
                print(f"seed {seed}: different {difference}", flush=True)
                if kept:
                    shutil.copytree(folder, f"{kept}/{seed}")
                yield ["different"]


def main(first, count, kept=None):
    seeds, counts = range(int(first), int(first) + int(count)), Counter()
    with tempfile.TemporaryDirectory() as launchers:
        call(sys.executable, "-m", "fitlink", "ld-dir", launchers, check=True)
        outcomes = campaign(seeds, launchers, kept and os.path.abspath(kept))
        for done, outcome in enumerate(outcomes, 1):
            counts.update(outcome)
            if done % 250 == 0 or done == len(seeds):
                print(f"{done} seeds: {dict(counts)}", flush=True)
    return counts["different"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
