"""Print a folder for `gcc -B` that holds the linker under the names that compilers look for.

The folder is made in the user's cache, once for each installation.
"""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import fitlink
from fitlink.diagnostics import error
from fitlink.files import Outputs, failure, make_folder

# gcc looks for `real-ld` in every folder before it looks for `ld` in any. So this folder wins even
# if a build names another first, as Bazel does with `-B/usr/bin`.
NAMES = ("ld", "ld.bfd", "ld.gold", "ld.lld", "lld", "ld.fitlink", "real-ld")
LONGEST_SHEBANG = 127


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="make it here instead")


def run(arguments: argparse.Namespace) -> int:
    text = launcher()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = arguments.folder or cache / "fitlink" / hashlib.sha256(text).hexdigest()[:16]
    make_folder(folder)
    try:
        paths = [folder / name for name in NAMES]
        stale = [path for path in paths if not path.exists() or path.read_bytes() != text]
    except OSError as cause:
        raise failure("write", folder, cause) from None
    for path in stale:
        if path.exists() and b"from fitlink." not in path.read_bytes():
            message = "is another program, and will not be replaced"
            raise error("cannot-write", message, place=str(path))
    for path in stale:
        Outputs().write(path, text, executable=True)
    print(folder.absolute())
    return 0


def launcher() -> bytes:
    """A script that starts Python without `site`, and so needs the import path spelled out."""
    package_parent = str(Path(fitlink.__file__).parent.parent)
    folders = map(os.path.abspath, filter(os.path.isdir, [package_parent, *sys.path[1:]]))
    python = os.fsencode(sys.executable)
    first = b"#!%s -IS" % python
    if len(first) > LONGEST_SHEBANG or len(python.split()) > 1:
        # The kernel cannot run this path, so the shell does. Python reads the line as a string.
        quoted = python.replace(b"'", b"'\"'\"'")
        first = b"#!/bin/sh\n''''exec' '%s' -IS \"$0\" \"$@\" #'''" % quoted
    path = ascii(list(dict.fromkeys(folders)))
    body = f"import gc, sys\ngc.disable()\nsys.path += {path}\n"
    body += "from fitlink.startup import main\nmain()\n"
    return first + b"\n" + body.encode()
