"""Print a folder for `gcc -B` that holds the linker under the names that compilers look for.

The folder is made in the user's cache, once for each installation.
"""

import argparse
import hashlib
import os
import sys
from pathlib import Path

from fitlink import compiled
from fitlink.diagnostics import error
from fitlink.files import Outputs, failure, make_folder
from fitlink.native.host import launchers

# gcc looks for `real-ld` in every folder before it looks for `ld` in any. So this folder wins even
# if a build names another first, as Bazel does with `-B/usr/bin`.
NAMES = ("ld", "ld.bfd", "ld.gold", "ld.lld", "lld", "ld.fitlink", "real-ld")
# Once the library is loaded it finds the rest of fitlink, so no folder need be listed.
BODY = """
import _imp, gc, sys
gc.disable()
sys.path += {path}
spec = type(sys.__spec__)("fitlink.compiled", None, origin={library})
_imp.exec_dynamic(_imp.create_dynamic(spec))
from fitlink.startup import main
main()
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="make it here instead")


def run(arguments: argparse.Namespace) -> int:
    text = launchers.launcher(program())
    cache = launchers.cache_folder()
    folder = arguments.folder or cache / "fitlink" / hashlib.sha256(text).hexdigest()[:16]
    make_folder(folder)
    try:
        paths = [folder / (name + launchers.SUFFIX) for name in NAMES]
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


def program() -> bytes:
    """What a launcher runs. Python starts without `site`, and so needs the import path."""
    folders = map(os.path.abspath, filter(os.path.isdir, [compiled.ROOT, *sys.path[1:]]))
    path = ascii(list(dict.fromkeys(folders)))
    library = ascii(os.path.abspath(compiled.__file__))
    return BODY.format(path=path, library=library).encode()
