"""Compile the hot modules. Everything else about the package is in pyproject.toml."""

import os
import re
import subprocess
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build import build

SOURCE = Path("src")
USES_CYTHON = re.compile(r"^(import|from) cython\b", re.MULTILINE)
JOBS = os.cpu_count() or 1
DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,
    "cdivision": True,
    "wraparound": False,
    # These three only add code to build and work to do at import.
    "auto_pickle": False,
    "binding": False,
    "emit_code_comments": False,
}


def extension(path: Path) -> Extension:
    return Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [str(path)],
        # Records are read in place from files, so a pointer may alias anything.
        extra_compile_args=[
            "-O2",
            "-g0",
            "-finline-limit=1000",  # Code for errors makes a small function look large.
            "-fno-strict-aliasing",
            "-Wno-sign-compare",
            "-Wno-pointer-sign",
        ],
        extra_link_args=["-Wl,-z,noseparate-code"],  # Half as many segments to map at import.
        define_macros=[("_GNU_SOURCE", "1"), ("CYTHON_CLINE_IN_TRACEBACK", "0")],
    )


def is_compiled(path: Path) -> bool:
    return path.with_suffix(".pxd").exists() or bool(USES_CYTHON.search(path.read_text()))


class Build(build):
    def run(self) -> None:
        super().run()
        # An editable installation builds in place, where a bundle would hide later edits.
        if not self.get_finalized_command("build_ext").inplace:
            code = "import fitlink.startup; fitlink.startup.write_bundle()"
            subprocess.run([sys.executable, "-BSc", code], cwd=self.build_lib, check=True)


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [extension(path) for path in sorted(SOURCE.rglob("*.py")) if is_compiled(path)],
            build_dir="build/cython",
            include_path=[str(SOURCE)],
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        ),
        cmdclass={"build": Build},
        options={"build_ext": {"parallel": JOBS}},
    )
