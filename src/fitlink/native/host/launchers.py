"""Programs that a compiler can start, and that run a few lines of Python without `site`."""

import io
import os
import sys
from pathlib import Path

LONGEST_SHEBANG = 127

if sys.platform == "win32":
    SUFFIX = ".exe"

    def cache_folder() -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")

    def launcher(source: bytes) -> bytes:
        """As pip makes them: a stub, a line that names Python, and a zip file for it to run."""
        from importlib.resources import files
        from zipfile import ZipFile, ZipInfo

        archive = io.BytesIO()
        with ZipFile(archive, "w") as writer:
            writer.writestr(ZipInfo("__main__.py"), source)
        # The python.exe of a virtual environment would only start this one.
        python = os.fsencode(sys._base_executable)  # type: ignore[attr-defined]
        stub = files("distlib").joinpath("t64.exe").read_bytes()
        return stub + b'#!"%s" -IS\n' % python + archive.getvalue()

else:
    SUFFIX = ""

    def cache_folder() -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")

    def launcher(source: bytes) -> bytes:
        python = os.fsencode(sys.executable)
        first = b"#!%s -IS" % python
        if len(first) > LONGEST_SHEBANG or len(python.split()) > 1:
            # The kernel cannot run this path, so the shell does. Python reads the line as a string.
            quoted = python.replace(b"'", b"'\"'\"'")
            first = b"#!/bin/sh\n''''exec' '%s' -IS \"$0\" \"$@\" #'''" % quoted
        return first + source
