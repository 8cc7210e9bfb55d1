"""Run a Linux program from Windows Python under Wine: `python from_wine.py PROGRAM ARGUMENT...`.

Wine starts a Linux program as it would any other, but then cannot wait for it or read its output.
"""

import ctypes
import os
import re
import sys
import tempfile

SHELL = 'cd "$1" && log=$2 && shift 2 && exec "$@" >"$log" 2>&1'


def for_linux(word: str) -> bytes:
    """Drive Z: is the root of Linux, and drive C: is in the prefix."""
    word = word.replace("\\", "/")
    word = re.sub(r"(?i)^(-\w)?Z:", r"\1", word)
    word = re.sub(r"(?i)^(-\w)?C:", rf"\1{os.environ['WINEPREFIX']}/drive_c", word)
    return word.encode()


def main(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        log = os.path.join(folder, "log")
        words = ["/bin/sh", "-c", SHELL, "sh", os.getcwd(), log, *command]
        arguments = (ctypes.c_char_p * (len(words) + 1))(*map(for_linux, words))
        status = ctypes.WinDLL("ntdll")["__wine_unix_spawnvp"](arguments, True)
        with open(log, "rb") as file:
            sys.stdout.buffer.write(file.read())
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
