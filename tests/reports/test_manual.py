"""The examples of docs/sizes.md, run in order on the firmware that they describe."""

from manual import blocks, python, shell

from reports.programs import firmware


def test_the_examples_work():
    firmware(debug=["-g"])
    for language, text in blocks("docs/sizes.md"):
        if language == "console":
            typed, _, printed = text.removeprefix("$ ").partition("\n")
            assert shell(typed) == printed
        else:
            {"sh": shell, "python": python}[language](text)
