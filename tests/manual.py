"""Reading the examples of the manual, and running them as they are printed."""

import re
import shlex
import sys
from pathlib import Path

from linking import linker_folder, write
from support import ENVIRONMENT, ROOT, run


def blocks(page):
    """The language and text of each code block on a page, whose path is from the checkout."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def examples(page, language):
    found = [text for each, text in blocks(page) if each == language]
    assert found, f"{page} has no example in {language}"
    return found


def shell(*scripts):
    """Run shell text in which `fitlink` and `ld.fitlink` are this checkout's. Return its output."""
    folder = Path("bin").resolve()
    if not (folder / "fitlink").exists():
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m fitlink "$@"'
        write(folder / "fitlink", script).chmod(0o755)
        (folder / "ld.fitlink").symlink_to(f"{linker_folder()}/ld")
    setting = {"PATH": f"{folder}:{ENVIRONMENT['PATH']}", "XDG_CACHE_HOME": str(folder.parent)}
    return run("sh", "-ec", "".join(scripts), env=ENVIRONMENT | setting).stdout


def python(*scripts):
    """Run Python text in a fresh interpreter, so that it must import all that it uses."""
    return run(sys.executable, "-c", "\n".join(scripts)).stdout
