"""Small libraries and programs, which gcc links with fitlink."""

from linking import compile_, drive
from support import ENVIRONMENT, run


def library(name, source, *flags):
    """Return the path of libNAME.so. NAME may begin with a folder."""
    folder, _, stem = name.rpartition("/")
    path = f"{folder or '.'}/lib{stem}.so"
    code = compile_(f"{name}.c", source, "-fPIC", "-fcommon")
    run("gcc", "-shared", code, f"-Wl,-soname,lib{stem}.so", *flags, "-o", path)
    return path


def program(source, *flags, **options):
    return drive(compile_("main.c", source, "-fcommon"), *flags, **options)


def exit_status(path="./out", folders=".:far"):
    return run(path, env={**ENVIRONMENT, "LD_LIBRARY_PATH": folders}, status=None).returncode
