"""The examples of docs/sizes.md, run in order on the firmware that they describe."""

from manual import blocks, shell

from reports.programs import firmware


def test_the_examples_work():
    firmware()
    found = blocks("docs/sizes.md")
    assert [language for language, _ in found] == ["sh", "console", "python"]
    (_, commands), (_, session), (_, python) = found
    shell(commands)
    typed, _, printed = session.removeprefix("$ ").partition("\n")
    assert shell(typed) == printed
    exec(python, {})
