"""Time links with LTO beside GNU ld's: `python benchmarks/lto.py [WORKLOAD...]`.

A WORKLOAD is a folder with a `link.rsp` and no bytecode. It is linked with and without the plugin
that gcc names on every link.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, report, scratch_folder

COMPILERS = (["gcc", "-flto"], ["clang-22", "-flto=thin"])
FUNCTION = (
    "int f{0}(int); int f{1}(int x) {{ return x % 7 ? f{0}(x * {1}) + x : f{0}(x + 1) ^ x; }}"
)


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def program(compiler, files, functions):
    for file in range(files):
        numbers = range(file * functions, (file + 1) * functions)
        Path(f"{file}.c").write_text("\n".join(FUNCTION.format(n + 1, n) for n in numbers))
    last = f"int f{files * functions}(int x) {{ return x; }}"
    Path("main.c").write_text(last + " int f0(int); int main(int n, char **v) { return f0(n); }")
    names = ["main", *range(files)]
    run(*compiler, "-O2", "-c", *(f"{name}.c" for name in names))
    return [*compiler, "-O2", *(f"{name}.o" for name in names)]


if __name__ == "__main__":
    workloads = [Path(folder).resolve() for folder in sys.argv[1:]]
    with scratch_folder():
        run(sys.executable, "-m", "fitlink", "ld-dir", "bin")
        for compiler in COMPILERS:
            for files, functions, repeats in [(1, 1, 9), (40, 20, 3)]:
                link = partial(run, *program(compiler, files, functions))
                title = f"{' '.join(compiler)}, {files + 1} files / GNU ld"
                report(title, *race(repeats, partial(link, "-Bbin"), link))
        plugin = run("gcc", "-print-file-name=liblto_plugin.so").strip()
        for folder in workloads:
            words = [os.path.abspath("bin/ld"), "@link.rsp", "-o", os.path.abspath("out")]
            link = partial(run, *words, cwd=folder)
            report(
                f"{folder.name}, with -plugin / without",
                *race(9, partial(link, "-plugin", plugin), link),
            )
