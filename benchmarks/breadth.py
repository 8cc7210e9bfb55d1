"""Time the options that only some links use, on a small and a large input, beside the fastest peer.

    python benchmarks/breadth.py FOLDER [JOB...] [OTHER_FOLDER...]

FOLDER is where the workloads are built, and the method is that of `links.py`. A JOB is the start of
a row's name, such as `icf`. Each OTHER_FOLDER holds a `link.rsp`, and gets a row of its own.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

from links import MAKE, race, spawn

SECONDS, FEWEST_ROUNDS, LONGEST_LINK = 1, 3, 60
MOLD, LLD, GNU = "mold", "ld.lld-22", "ld.bfd"
WORKLOADS = ["cxx-static", "rust", "llvm", "llvm-shared", "debug"]
SHARED_LIBRARIES = ("-lrt", "-ldl", "-lz", "-lzstd", "-lxml2", "-lstdc++", "-lm", "-lgcc_s", "-lc")
CALLS_IN_A_FUNCTION, FUNCTIONS_IN_A_FILE = 50, 100
# What comes before, the line for each input section, and what comes after.
SCRIPTS = {
    "rules": ("SECTIONS { .text : {", "*(.text.f{n})", "} }"),
    "output sections": ("SECTIONS {", ".o{n} : {{ *(.text.f{n}) }}", "}"),
    "orphans": ("SECTIONS { .text : { *(.text) }", "", "}"),
}


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def arguments(workload):
    """A workload's arguments, made to work in any folder. `workloads` is a link in this one."""
    folder = Path("workloads", workload).resolve()
    words = (folder / "link.rsp").read_text().split()
    return [str(folder / word) if (folder / word).is_file() else word for word in words]


def defined_names(workload, *flags):
    run(LLD, *arguments(workload), "-o", "named")
    return run("llvm-nm-22", "--defined-only", "-j", *flags, "named").split()


# Each of these makes its inputs in the working folder, and returns the linker's arguments.


def with_options(*options):
    return lambda workload: [*arguments(workload), *options]


def relocatable(workload):
    words = [word for word in arguments(workload) if word not in SHARED_LIBRARIES]
    inputs = [word for word in words if word[:2] in ("-l", "-L") or word.endswith((".o", ".a"))]
    return ["-r", "-static", *inputs]


def copies(count, *, flag, options=()):
    """Weak copies of one C++ object with debug information stand in for a program's objects."""
    source = MAKE.parent / "src" / "cxx.cpp"
    run("clang++-22", "-g", flag, "-fPIC", "-c", source, "-o", "first.o")
    run("llvm-objcopy-22", "--weaken", "first.o", "weak.o")
    start, end = (run("gcc", f"-print-file-name=crt{each}S.o").strip() for each in ("begin", "end"))
    others = [shutil.copy("weak.o", f"{n}.o") for n in range(1, count)]
    return ["-shared", start, "first.o", *others, end, *options]


def ordering_file(workload):
    names = defined_names(workload, "--extern-only")
    Path("order").write_text("\n".join(random.Random(0).sample(names, len(names) // 2)))
    return [*arguments(workload), "--symbol-ordering-file=order", "--no-warn-symbol-ordering"]


def version_script(workload):
    """Every exported name is listed, in one of ten versions."""
    names = [name for name in defined_names(workload, "--extern-only") if "@" not in name]
    nodes = [f"V{n} {{ {'; '.join(names[n::10])}; }};\n" for n in range(10)]
    Path("versions").write_text("".join(nodes) + "LAST { local: *; };")
    return [*arguments(workload), "--version-script=versions", "--undefined-version"]


def script(count, *, kind):
    head, line, tail = SCRIPTS[kind]
    source = "".join(f'.section .text.f{n},"ax"\n.long {n}\n' for n in range(count))
    run("as", "-o", "a.o", input=source)
    Path("a.ld").write_text("\n".join([head, *(line.format(n=n) for n in range(count)), tail]))
    return ["-Ta.ld", "a.o"]


def image(kibibytes, *, form):
    Path("data").write_bytes(random.Random(0).randbytes(kibibytes << 10))
    run("as", "-o", "a.o", input='.incbin "data"\n')
    Path("a.ld").write_text("SECTIONS { .text 0x8000000 : { *(.text) } }")
    return ["-Ta.ld", "a.o", f"--oformat={form}"]


def riscv_calls(total):
    """Most calls are to a neighbour, so that all three forms occur and affect one another."""
    chance, count = random.Random(0), total // CALLS_IN_A_FUNCTION

    def function(n):
        spreads = chance.choices([10, 10, count], k=CALLS_IN_A_FUNCTION)
        calls = [f"call f{(n + int(chance.gauss(0, spread))) % count}\n" for spread in spreads]
        return f'.section .text.f{n},"ax"\n.globl f{n}\nf{n}:\n' + "".join(calls)

    firsts = range(0, count, FUNCTIONS_IN_A_FILE)
    for first in firsts:
        source = "".join(map(function, range(first, min(first + FUNCTIONS_IN_A_FILE, count))))
        run("riscv64-unknown-elf-as", "-march=rv32imac", "-o", f"{first}.o", input=source)
    return ["-melf32lriscv", "-ef0", *(f"{first}.o" for first in firsts)]


def lto(functions, *, compiler):
    """The linker's plugin needs a compiler driver, so this returns the driver's command."""
    line = "int f{0}(int); int f{1}(int x) {{ return x % 7 ? f{0}(x * {1}) + x : f{0}(x + 1); }}\n"
    firsts = range(0, functions, 20)
    for first in firsts:
        numbers = range(first, min(first + 20, functions))
        Path(f"{first}.c").write_text("".join(line.format(n + 1, n) for n in numbers))
    last = f"int f{functions}(int x) {{ return x; }}"
    Path("main.c").write_text(last + " int f0(int); int main(int n, char **v) { return f0(n); }")
    run(*compiler, "-O2", "-c", "main.c", *(f"{first}.c" for first in firsts))
    return [*compiler, "-O2", "main.o", *(f"{first}.o" for first in firsts)]


ALL, THREADED = [LLD, MOLD, GNU], [LLD, MOLD]
CODE, DEBUG, COPIES = ["cxx-static", "llvm"], ["rust", "debug"], [1, 64]
# Each job's function, its inputs, and the peers that do the job.
JOBS = {
    "`-r`": (relocatable, ["cxx-static", "debug"], ALL),
    "`--icf=safe`": (with_options("--icf=safe"), CODE, THREADED),
    "`--icf=all`": (with_options("--icf=all"), CODE, THREADED),
    "`-Map`": (with_options("-Map=out.map"), CODE, ALL),
    "`--cref`": (with_options("--cref", "-Map=out.map"), CODE, [LLD, GNU]),
    "`--debug-names`": (
        partial(copies, flag="-gpubnames", options=["--debug-names"]),
        COPIES,
        [LLD],
    ),
    "zlib output": (with_options("--compress-debug-sections=zlib"), DEBUG, ALL),
    "zstd output": (with_options("--compress-debug-sections=zstd"), DEBUG, ALL),
    "zlib inputs": (partial(copies, flag="-gz=zlib"), COPIES, ALL),
    "zstd inputs": (partial(copies, flag="-gz=zstd"), COPIES, ALL),
    "`--emit-relocs`": (with_options("--emit-relocs"), CODE, ALL),
    "`-O2`": (with_options("-O2"), DEBUG, [LLD, GNU]),
    "`--build-id=sha1`": (with_options("--build-id=sha1"), DEBUG, ALL),
    "`-z pack-relative-relocs`": (with_options("-zpack-relative-relocs"), ["rust", "llvm"], ALL),
    "`--symbol-ordering-file`": (ordering_file, CODE, [LLD]),
    "`--version-script`": (version_script, ["rust", "llvm-shared"], ALL),
    "`-s`": (with_options("-s"), DEBUG, ALL),
    **{kind: (partial(script, kind=kind), [1000, 10_000], [LLD, GNU]) for kind in SCRIPTS},
    "binary, KiB": (partial(image, form="binary"), [64, 16_384], [LLD, GNU]),
    "Intel HEX, KiB": (partial(image, form="ihex"), [64, 16_384], [GNU]),
    "RISC-V calls": (riscv_calls, [10_000, 1_000_000], [*THREADED, "riscv64-unknown-elf-ld"]),
    "LTO by gcc, functions": (partial(lto, compiler=["gcc", "-flto"]), [2, 100], [MOLD, GNU]),
    "LTO by clang, functions": (partial(lto, compiler=["clang-22", "-flto=thin"]), [2, 100], ALL),
}


def command_for(linker, words, output):
    if words[0] not in ("gcc", "clang-22"):
        return [linker, *words, "-o", str(output)]
    # clang gives a plugin to any linker but one that it knows for lld.
    kind = ["-fuse-ld=lld"] * (linker == LLD)
    folder = Path(f"{Path(linker).name}.bin")
    folder.mkdir(exist_ok=True)
    name = folder / ("ld.lld" if kind else "ld")
    name.unlink(missing_ok=True)
    name.symlink_to(shutil.which(linker))
    return [*words, *kind, f"-B{folder}", "-o", str(output)]


def rivals_among(commands):
    """The peers that take the job, and are not far behind the fastest of them in one run."""
    times, limit = {}, LONGEST_LINK
    for peer, command in commands.items():
        start = time.perf_counter()
        # `timeout` also ends the child that mold forks.
        if not subprocess.run(["timeout", str(limit), *command], capture_output=True).returncode:
            times[peer] = time.perf_counter() - start
            limit = min(limit, 0.05 + 1.5 * times[peer])
    return [peer for peer in times if times[peer] <= limit] or sys.exit("no peer takes this job")


def measure(linker, words, peers, output):
    """Return fitlink's time, the fastest peer's, and their ratio net of Python's start."""
    commands = {name: command_for(name, words, output) for name in [linker, *peers]}
    spawn(commands[linker])  # This brings the inputs into the page cache.
    rivals = rivals_among({peer: commands[peer] for peer in peers})
    commands = {name: commands[name] for name in [linker, *rivals]}
    commands["python"] = [sys.executable, "-c", "pass"]
    results = race(commands, output, SECONDS, FEWEST_ROUNDS)
    peer = min(rivals, key=results.get)
    ours, theirs, start = (results[name][0] for name in (linker, peer, "python"))
    name = {MOLD: "mold", LLD: "lld"}.get(peer, "GNU ld")
    return [f"{ours:.0f}", f"{theirs:.0f} ({name})", f"{(ours - start) / theirs:.2f}"]


def cells_for(job, size, scratch, workloads):
    make, _, peers = JOBS[job]
    with tempfile.TemporaryDirectory(dir=scratch) as folder, chdir(folder):
        Path("workloads").symlink_to(workloads)
        label = f"`{size}`" if isinstance(size, str) else f"{size:,}"
        return [label, *measure(str(scratch / "ld"), make(size), peers, Path("out"))]


def main(folder, *words):
    workloads = Path(folder).resolve()
    others = [Path(word).resolve() for word in words if Path(word, "link.rsp").exists()]
    starts = tuple(word for word in words if not Path(word, "link.rsp").exists()) or ""
    run(sys.executable, MAKE, workloads, *WORKLOADS)
    os.sync()
    print("| Job", *["Input | fitlink | Fastest peer | Net"] * 2, sep=" | ", end=" |\n")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory(dir=workloads) as scratch:
        scratch = Path(scratch)
        run(sys.executable, "-m", "fitlink", "ld-dir", scratch)
        for job, (_, sizes, _) in JOBS.items():
            if job.lstrip("`-").startswith(starts):
                cells = [
                    cell for size in sizes for cell in cells_for(job, size, scratch, workloads)
                ]
                print("|", " | ".join([job, *cells]), "|", flush=True)
        for other in others:
            with chdir(other):
                cells = measure(str(scratch / "ld"), ["@link.rsp"], ALL, scratch / "out")
            print("|", " | ".join(["A plain link", *[""] * 4, f"`{other.name}`", *cells]), "|")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
