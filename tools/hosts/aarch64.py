"""AArch64 Linux as a host: conda-forge's Python under qemu-user, and Debian's cross compiler.

That Python builds the wheel and runs the tests. The programs that it starts, such as compilers and
the tests' outputs, run outside the emulator.
"""

import shlex
import shutil
import sys
from pathlib import Path

import same_results
from workspace import (
    HERE,
    WORK,
    build_wheel,
    conda_python,
    path_with,
    requirements,
    run,
    run_tests,
    smoke_test,
)

HOME = WORK / "aarch64"
VENV = HOME / "venv"
PYTHON = VENV / "bin/python"
RELEASE = "3.11"
TRIPLE = "aarch64-linux-gnu"
GCC = f"{TRIPLE}-gcc-12"
COMPILER = {"CC": GCC, "LDSHARED": f"{GCC} -shared", "CFLAGS": "-Og -w -DNDEBUG"}
TOOLS = ["bincopy", "hypothesis", "numpy", "pip", "pytest", "pytest-xdist", "unicorn"]
GLIBCS = ["2014", "_2_17", "_2_24", "_2_26", "_2_27", "_2_28", "_2_34"]
PAGE_SIZES = [16 << 10, 64 << 10]  # Of Apple's processors, and of many servers.
# `fitlink.jit` needs code for the computer that it runs on.
JIT_TESTS = ["tests/api/test_concurrency.py", "tests/jitlink/test_loading.py"]
NATIVE_COMPILERS = {
    "gcc": [GCC],
    "g++": [f"{TRIPLE}-g++-12"],
    "clang-22": ["clang-22", f"--target={TRIPLE}"],
    "clang++-22": ["clang++-22", f"--target={TRIPLE}"],
}


def check() -> None:
    """AArch64 Linux under qemu-user."""
    set_up()
    wheel = build_wheel(PYTHON, HOME, **COMPILER)
    run(
        PYTHON,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--no-deps",
        "--force-reinstall",
        wheel,
    )
    smoke_test(VENV / "bin")
    for size in PAGE_SIZES:
        compare(size)
    test()


def set_up() -> None:
    if (ready := VENV / "ready").exists():
        return
    real = conda_python(HOME / "conda", RELEASE, "--platform=linux-aarch64", "--no-pyc")
    shutil.rmtree(VENV, ignore_errors=True)
    # Python takes this script for its own file, and so starts it again when it starts itself.
    write_script(PYTHON, "qemu-aarch64", f'-cpu cortex-a72 -L /usr/{TRIPLE} -0 "$0" "{real}"')
    (VENV / "pyvenv.cfg").write_text(
        f"home = {real.parent}\ninclude-system-site-packages = false\n"
    )
    options = [f"--platform=manylinux{glibc}_aarch64" for glibc in GLIBCS]
    options += ["--only-binary=:all:", f"--python-version={RELEASE}"]
    options += ["--target", VENV / f"lib/python{RELEASE}/site-packages"]
    run(sys.executable, "-m", "pip", "install", "-qq", *options, *requirements(), *TOOLS)
    ready.touch()


def write_script(path: Path, program: str, arguments: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(shutil.which(program))} {arguments} "$@"\n')
    path.chmod(0o755)


def compare(page_size: int) -> None:
    start = "env", f"QEMU_PAGESIZE={page_size}"
    run(*start, PYTHON, "-c", f"import mmap; assert mmap.PAGESIZE == {page_size}")
    linker, fitlink = ([*start, VENV / "bin" / name] for name in ("ld.fitlink", "fitlink"))
    same_results.compare(linker, fitlink, HOME / "results")


def test() -> None:
    for name, (program, *arguments) in NATIVE_COMPILERS.items():
        write_script(HOME / "compilers" / name, program, " ".join(arguments))
    plugins = "-pfew_starts", "-pskips", f"--skips={HERE / 'aarch64-skips.toml'}"
    # Rewriting the assertions of every file would take a minute.
    common = PYTHON, HOME / "source", *plugins, "--assert=plain"
    try:
        run_tests(*common, *JIT_TESTS, PYTHONPATH=HERE, PATH=path_with(HOME / "compilers"))
    finally:
        run_tests(*common, *(f"--ignore={file}" for file in JIT_TESTS), PYTHONPATH=HERE)
