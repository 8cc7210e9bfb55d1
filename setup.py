"""Compile the hot modules. Everything else about the package is in pyproject.toml."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler import Options, PyrexTypes
from setuptools import Extension, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

SOURCE = Path("src")
LIBRARY = "fitlink.compiled"
HOST = "fitlink.native.host"
LINUX_ONLY = "fitlink.jitlink."
# FITLINK_PORTABLE=1 builds on Linux what macOS gets, so that it can be tested.
IS_PORTABLE = bool(os.environ.get("FITLINK_PORTABLE"))
PLATFORM = "darwin" if IS_PORTABLE else sys.platform
IS_WINDOWS = PLATFORM == "win32"
USES_CYTHON = re.compile(r"^(import|from) cython\b", re.MULTILINE)
JOBS = os.cpu_count() or 1
DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,
    "cdivision": True,
    # These three only add code to build and work to do at import.
    "auto_pickle": False,
    "binding": False,
    "emit_code_comments": False,
}
MACROS = [
    ("_GNU_SOURCE", "1"),
    ("CYTHON_CLINE_IN_TRACEBACK", "0"),
    ("CYTHON_COMPRESS_STRINGS", "0"),
    ("CYTHON_FREETHREADING_COMPATIBLE", "1"),  # Or importing would turn the GIL on.
    *[("FITLINK_PORTABLE", "1")] * IS_PORTABLE,
    *[("MS_WIN64", None), ("_UCRT", None)] * IS_WINDOWS,
]
FLAGS = [
    "-O2",
    "-g0",
    "-finline-limit=1000",  # Code for errors makes a small function look large.
    "-fno-plt",
    "-fwrapv",  # Python's own flags have this, but CFLAGS replaces those.
    "-fsigned-char",  # With these two, AArch64 computes what x86-64 does.
    "-ffp-contract=off",
    "-fno-strict-aliasing",  # Records are read in place from files.
    "-Wno-sign-compare",
    "-Wno-pointer-sign",
    "-Wno-unused-function",
]
LINK_FLAGS = {
    "linux": "-Wl,-z,noseparate-code",  # Half as many segments to map at import.
    # File descriptors are shared with Python, whose C runtime is not every mingw-w64's default.
    "win32": "-nodefaultlibs -lmingw32 -lgcc -lmingwex -lucrt -lkernel32",
}
LONG_VARIABLE = re.compile(rb"\blong __pyx_[vt]_")


def compiled_modules(platform: str = PLATFORM) -> dict[str, Path]:
    """The source of each module that a host has. `platform` is as `sys.platform` gives it."""
    modules = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts): path
        for path in sorted(SOURCE.rglob("*.py"))
        if path.with_suffix(".pxd").exists() or USES_CYTHON.search(path.read_text("utf-8"))
    }
    posix, windows = (modules.pop(f"{HOST}.{kind}_system") for kind in ("posix", "windows"))
    modules[f"{HOST}.system"] = windows if platform == "win32" else posix
    return {
        name: path
        for name, path in modules.items()
        if platform == "linux" or not name.startswith(LINUX_ONLY)
    }


def initializer(module: str) -> str:
    """Python looks for the library's own by its short name. The others need only differ."""
    return "PyInit_compiled" if module == LIBRARY else f"PyInit_{module.replace('.', '__')}"


def module_flags(module: str) -> list[str]:
    """Cython names the initializer after the file, and two folders may use one file name."""
    return [f"-DPyInit_{module.rpartition('.')[2]}={initializer(module)}"]


def module_table(modules: Iterable[str]) -> str:
    """The C source of the table in which `fitlink.compiled` finds each module."""
    functions = [initializer(module) for module in modules]
    return (
        "".join(f"void* {function}(void);\n" for function in functions)
        + f"void* (*const fitlink_initializers[])(void) = {{{', '.join(functions)}}};\n"
        + f'const char* fitlink_modules = "{" ".join(modules)}";\n'
    )


def widen_long() -> None:
    """Cython gives the C type `long` to literals, and to what it infers from them.

    On Windows that has 32 bits. So have Cython spell it as a type that has 64 on every host.
    """
    for kind in (PyrexTypes.c_long_type, PyrexTypes.c_slong_type, PyrexTypes.c_ulong_type):
        kind.specialization_name()  # Its helper functions keep their names.
        name = "intptr_t" if kind.signed else "uintptr_t"
        kind.sign_and_name = lambda name=name: name
        kind._empty_declaration = None


def library() -> Extension:
    """One extension for all modules."""
    modules = compiled_modules()
    Options.docstrings = False
    widen_long()
    translated = cythonize(
        [Extension(name, [str(path)]) for name, path in modules.items()],
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        compiler_directives=DIRECTIVES,
        nthreads=0 if IS_WINDOWS else JOBS,  # Another process would start with a narrow `long`.
    )
    for source in [Path(each.sources[0]) for each in translated] * IS_WINDOWS:
        if LONG_VARIABLE.search(source.read_bytes()):
            sys.exit(f"{source} has 32-bit variables: widen_long() does not suit this Cython")
    table, text = Path("build/cython/modules.c"), module_table(modules)
    if not table.exists() or table.read_text() != text:
        table.write_text(text)
    flags = {each.sources[0]: module_flags(each.name) for each in translated}
    extension = Extension(
        LIBRARY,
        [str(table), *flags],
        define_macros=MACROS,
        extra_compile_args=FLAGS + shlex.split(os.environ.get("CFLAGS", "")),  # The last one wins.
        extra_link_args=LINK_FLAGS.get(PLATFORM, "").split(),
    )
    extension.source_flags = flags
    return extension


class BuildLibrary(build_ext):
    """setuptools would compile the sources of one extension in turn, and all of them each time."""

    def run(self) -> None:
        if IS_WINDOWS:  # The code uses gcc's built-in functions.
            if "CC" not in os.environ and not shutil.which("gcc"):
                sys.exit("building fitlink on Windows needs the gcc of mingw-w64 on PATH")
            self.compiler = "mingw32"
        super().run()

    def build_extension(self, extension: Extension) -> None:
        compile_all = self.compiler.compile

        def compile_one(source: str, options: dict) -> str:
            [made] = self.compiler.object_filenames([source], output_dir=options["output_dir"])
            if self.force or not Path(made).exists() or is_stale(made, source, __file__):
                flags = options["extra_postargs"] + extension.source_flags.get(source, [])
                compile_all([source], **options | {"extra_postargs": flags})
            return made

        def compile_each(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(JOBS) as pool:
                return list(pool.map(lambda source: compile_one(source, options), sources))

        self.compiler.compile = compile_each
        super().build_extension(extension)


def is_stale(made: str, *sources: str) -> bool:
    return any(os.path.getmtime(source) > os.path.getmtime(made) for source in sources)


class Build(build):
    def run(self) -> None:
        super().run()
        # An editable installation builds in place, where a bundle would hide later edits.
        if not self.get_finalized_command("build_ext").inplace:
            tool = Path("tools/bundle.py").resolve()
            # Without the columns of each instruction, there is less to load.
            command = [sys.executable, "-BS", "-Xno_debug_ranges", tool]
            subprocess.run(command, cwd=self.build_lib, check=True)


if __name__ == "__main__":
    # An entry point starts more slowly than our own script, but Windows can run only an .exe.
    commands = ["fitlink = fitlink.startup:fitlink_main"]
    commands += ["ld.fitlink = fitlink.startup:main"] * IS_WINDOWS
    setup(
        ext_modules=[library()],
        cmdclass={"build": Build, "build_ext": BuildLibrary},
        entry_points={"console_scripts": commands},
        scripts=[] if IS_WINDOWS else ["scripts/ld.fitlink"],
    )
