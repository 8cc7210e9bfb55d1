"""All that can be checked for macOS without a Mac, beside the portable build on Linux.

zig has Apple's headers, and conda-forge has Python's for macOS. So the modules that call the C
library can be compiled, with the flags of `setup.py`. Nothing is linked or run.
"""

import os
import re
import runpy
import sys
from contextlib import chdir
from pathlib import Path

from workspace import SOURCE, TRANSLATED, WORK, conda_python, run

HOME = WORK / "macos"
TARGETS = ["aarch64-macos.11.0", "x86_64-macos.11.0"]
CALLS_C = re.compile(r"cdef extern from [\"']|cimports\.(libc|posix)|^from (libc|posix)\.", re.M)


def compile_only() -> None:
    """Compile the modules that call the C library for macOS."""
    os.environ["CONDA_OVERRIDE_OSX"] = "11.0"
    conda_python(HOME / "conda", "3.13", "--platform=osx-arm64", "--no-deps")
    [headers] = HOME.glob("conda/include/python3.*")
    with chdir(SOURCE):
        setup = runpy.run_path("setup.py")
        modules = setup["compiled_modules"]("darwin")
        chosen = [path for name, path in modules.items() if ".host." in name or _calls_c(path)]
    flags = [*(f"-D{name}={value}" for name, value in setup["MACROS"]), *setup["FLAGS"]]
    for target in TARGETS:
        compiler = sys.executable, "-m", "ziglang", "cc", f"--target={target}", f"-I{headers}"
        for path in chosen:
            source = SOURCE / TRANSLATED / path.with_suffix(".c")
            run(*compiler, *flags, "-O0", "-w", "-c", source, "-o", HOME / "module.o")
    print(f"{len(chosen)} modules compile for {' and '.join(TARGETS)}")


def _calls_c(module: Path) -> bool:
    files = [module, module.with_suffix(".pxd")]
    return any(file.exists() and CALLS_C.search(file.read_text("utf-8")) for file in files)
