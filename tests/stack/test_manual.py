"""The examples in docs/stack.md and docs/tasks.md, run in order."""

import re
import shlex

import pytest
from linking import write
from manual import blocks, python
from support import command, run

FILES = {"c": "app.c", "ld": "app.ld", "toml": "plan.toml"}


@pytest.mark.parametrize("page", ["docs/stack.md", "docs/tasks.md"])
def test_examples(page):
    found = blocks(page)
    assert {language for language, _ in found} - {"toml"} == {"c", "ld", "console", "python"}
    for language, text in found:
        if language in FILES:
            write(FILES[language], text)
        elif language == "python":
            python(text)
        else:
            for line, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.M):
                program, *words = shlex.split(line)
                status = int("error:" in expected)
                if program == "fitlink":
                    result = command(*words, status=status)
                else:
                    result = run(program, *words)
                assert result.stdout + result.stderr == expected
