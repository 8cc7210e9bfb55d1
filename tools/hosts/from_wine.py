"""Run a Linux program from Windows Python under Wine: `python from_wine.py PROGRAM ARGUMENT...`.

Wine starts a Linux program as it would any other, but then cannot wait for it or read its output.
So this calls Wine's own `spawnvp`, and passes the streams in files.
"""

import ctypes
import functools
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

SHELL = 'exec 2>&-; (cd "$1" && exec <"$2" >"$3/1" 2>"$3/2" && shift 3 && exec "$@"); exit'
SIGNALS = range(129, 160)  # The statuses by which a shell says that a signal ended a program.
ABSOLUTE = re.compile(r"""(?:(?<![\w\\])|(?<=-[A-Za-z]))([CZ]):([\\/][^\s:;,'"]*)""", re.I)
RELATIVE = re.compile(r"[-\w.=@/]+(\\[-\w./]+)+")

Result = tuple[int, bytes, bytes]  # The exit status, the standard output and the standard error.


def for_linux(word: str) -> str:
    """Translate the paths in an argument. Drive Z: is Linux's root, and C: is in Wine's prefix."""
    if word == os.devnull:
        return "/dev/null"
    if RELATIVE.fullmatch(word):
        return word.replace("\\", "/")
    if re.match(r"(?i)(-\w)?[CZ]:\\", word):  # It is one path, which may hold spaces.
        word = word.replace("\\", "/")
    roots = {"Z": "", "C": f"{os.environ['WINEPREFIX']}/drive_c"}
    return ABSOLUTE.sub(lambda path: roots[path[1].upper()] + path[2].replace("\\", "/"), word)


def spawn(words: Iterable[str]) -> int:
    """Return the exit status of a Linux command, whose words need no translation."""
    encoded = [word.encode("utf-8", "surrogateescape") for word in words]
    arguments = (ctypes.c_char_p * (len(encoded) + 1))(*encoded)
    return ctypes.windll.ntdll["__wine_unix_spawnvp"](arguments, True)


def run(command: Sequence[str], cwd: str = ".", given: bytes = b"") -> Result:
    files = _folder_of(threading.get_ident()).name
    if given:
        Path(files, "0").write_bytes(given)
    words = [os.path.abspath(cwd), f"{files}/0" if given else os.devnull, files, *command]
    status = spawn(["/bin/sh", "-c", SHELL, "sh", *map(for_linux, words)])
    output, errors = (Path(files, name).read_bytes() for name in "12")
    return 128 - status if status in SIGNALS else status, output, errors


@functools.cache
def _folder_of(thread: int) -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


if __name__ == "__main__":
    status, output, errors = run([word.replace("\\", "/") for word in sys.argv[1:]])
    sys.stdout.buffer.write(output + errors)
    sys.exit(status)
