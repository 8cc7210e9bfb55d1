"""The examples of docs/sizes.md, run in order on the firmware that they describe."""

import re
import shlex
import sys

from linking import linker_folder
from support import ROOT, run

from reports.programs import firmware


def test_the_examples_work():
    firmware()
    commands = f"""
        set -e
        fitlink() {{ {shlex.quote(sys.executable)} -m fitlink "$@"; }}
        ld.fitlink() {{ {linker_folder()}/ld "$@"; }}
    """
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/sizes.md").read_text(), re.DOTALL)
    assert [language for language, _ in blocks] == ["sh", "console", "python"]
    (_, shell), (_, session), (_, python) = blocks
    run("bash", "-c", commands + shell)
    typed, _, printed = session.removeprefix("$ ").partition("\n")
    assert run("bash", "-c", commands + typed).stdout == printed
    exec(python, {})
