"""How a link's cost grows with ten times the job, and whether many links in one process leak.

    python benchmarks/growth.py [JOB...]

Times are the least CPU time of several links on one thread, less that of a job of size 1. The
larger job is also raced against mold and lld, as in `links.py`.
"""

import gc
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from links import race
from racing import scratch_folder

import fitlink

LINKS = 10_000
PEERS = ["mold", "ld.lld-22"]


def assemble(name, lines, assembler="as"):
    subprocess.run([assembler, "-o", name], input="\n".join([*lines, ""]), text=True, check=True)
    return name


def objects(count):
    """Renamed copies of one object, each of which calls the next."""
    lines = [".globl f0000000", "f0000000: call f9999999", ".weak f9999999"]
    model = Path(assemble("model.o", lines)).read_bytes()
    for n in range(count):
        named = model.replace(b"f0000000", b"f%07d" % n).replace(b"f9999999", b"f%07d" % (n + 1))
        Path(f"{n}.o").write_bytes(named)
    return [f"{n}.o" for n in range(count)]


def sections(count):
    lines = [f'.section .text.f{n},"ax"\nf{n}: jmp f{(n + 1) % count}' for n in range(count)]
    return [assemble("a.o", [".globl f0", *lines]), "--gc-sections", "-uf0"]


def symbols(count):
    lines = [f".globl s{n}\ns{n}: .quad s{n * 7 % count}" for n in range(count)]
    return [assemble("a.o", [".data", *lines]), "-shared"]


def script_rules(count):
    rules = "\n".join(f"start{n} = .; *(.text.f{n} .text.f{n}.*)" for n in range(count))
    Path("rules.ld").write_text(f"SECTIONS {{ .text : {{ {rules} }} }}")
    return [*sections(count), "-Trules.ld"]


def version_globs(count):
    Path("globs").write_text("V { " + " ".join(f"s{n}?;" for n in range(count // 10)) + " };")
    return [*symbols(count), "--version-script=globs"]


def thunks(count):
    calls = [f'.section .text.f{n},"ax"\nbl far{n}' for n in range(count)]
    far = [f".globl far{n}\nfar{n}: ret" for n in range(count)]
    both = assemble("a.o", [*calls, '.section .far,"ax"', *far], "aarch64-linux-gnu-as")
    return [both, "--section-start=.far=0x20000000"]


JOBS = {
    objects: 2000,
    sections: 50_000,
    symbols: 50_000,
    script_rules: 1000,
    version_globs: 20_000,
    thunks: 10_000,
}


def cost(folder):
    """A link's CPU time in milliseconds, and its peak memory in MiB."""
    with chdir(folder):
        # A child's peak starts at its parent's, so a small process does the spawning.
        timed = ["/usr/bin/time", "-f%M", "-opeak", "../launchers/ld", "@words", "--no-threads"]
        usage = os.wait4(os.posix_spawn(timed[0], timed, os.environ), 0)[2]
        return (usage.ru_utime + usage.ru_stime) * 1000, int(Path("peak").read_text()) / 1024


def prepare(job, count):
    folder = tempfile.mkdtemp(dir=".")
    with chdir(folder):
        Path("words").write_text("\n".join([*job(count), "-e0", "-o", "out"]))
    return folder


def beside_peers(folder):
    """mold reads no scripts, and both peers take from seconds to minutes over many globs."""
    commands = {"fitlink": ["../launchers/ld", "@words"]} | {
        peer: [peer, "@words"] for peer in PEERS
    }
    with chdir(folder):
        results = race(commands, Path("out"))
    peer = min(PEERS, key=results.get)
    return f"{results['fitlink'][0] / results[peer][0]:.2f} ({peer})"


def growth(job):
    folders = [prepare(job, count) for count in (1, JOBS[job], 10 * JOBS[job])]
    rounds = [[cost(folder) for folder in folders] for _ in range(9)]
    base, *costs = ([*map(min, zip(*tries, strict=True))] for tries in zip(*rounds, strict=True))
    small, large = ([mine - idle for mine, idle in zip(each, base, strict=True)] for each in costs)
    cells = [
        f"{a:.0f} to {b:.0f} {unit} ({b / a:.1f}x)"
        for a, b, unit in zip(small, large, ("ms", "MiB"), strict=True)
    ]
    cells.append(beside_peers(folders[-1]) if job not in (script_rules, version_globs) else "")
    print(f"| {JOBS[job]:,} {job.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


def leaks():
    good, bad = assemble("good.o", ["ret"]), assemble("bad.o", ["call absent"])

    def resources(links):
        for _ in range(links // 2):
            fitlink.link([good], args=["-e0", "--threads=2"], output="out")
            try:
                fitlink.link([bad], args=["-e0"])
            except fitlink.LinkError:
                continue
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        counts = [len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd")]
        return pages * 4, len(Path("/proc/self/maps").read_text().splitlines()), *counts

    before, after = resources(500), resources(LINKS)
    for name, *counts in zip(
        ["KiB", "mappings", "threads", "descriptors"], before, after, strict=True
    ):
        print(f"{name}: {counts[0]} before {LINKS} links, {counts[1]} after")


def main(*names):
    with scratch_folder():
        subprocess.run(
            [sys.executable, "-m", "fitlink", "ld-dir", "launchers"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        for job in JOBS:
            if job.__name__ in names or not names:
                growth(job)
        if "leaks" in names or not names:
            leaks()


if __name__ == "__main__":
    main(*sys.argv[1:])
