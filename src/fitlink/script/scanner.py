"""The words of a script and of the files that it includes.

The parser says which letters make a word, since `a-b` is one file name but three parts of an
expression. Text stays bytes, because vendors' comments are in every encoding.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bytes import compare_bytes, fits, span_of, to_bytes
from cython.cimports.fitlink.native.types import u8, u64

from fitlink.diagnostics import LinkError, error, show
from fitlink.files import split_encoding
from fitlink.native.host import normalize_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.model.options import Input, Mode, Options
    from fitlink.model.statements import Script, Statement

DEEPEST_INCLUDE = 32
MOST_INCLUDES = 10_000


def _all_but(excluded: bytes) -> bytes:
    """A table by byte value, which is 0 for white space, control characters and `excluded`."""
    refused = bytes(range(33)) + excluded
    return bytes.maketrans(refused, bytes(len(refused)))


SYMBOL = _all_but(b"!\"#%&'()*+,-/:;<=>?[\\]^`{|}~\x7f")
SECTION = _all_but(b'"(),:;=<>{}')
REGION = _all_but(b'"(),:;=<>{}/')
PATTERN = _all_but(b'"(),;{}')
VERSIONED = _all_but(b'"#(),/;{}')


class Scanner:
    def __init__(self, text: bytes, path: str) -> None:
        encoding, text = split_encoding(text)
        if encoding != "utf-8":
            raise error("script", "this script is in UTF-16; save it as UTF-8", place=path)
        # What editors and web pages add: DOS's end mark, no-break spaces and bare CRs.
        text = text.removesuffix(b"\x1a").replace(b"\xc2\xa0", b" ")
        self.text = text if b"\n" in text else text.replace(b"\r", b"\n")
        self.span = span_of(self.text)
        self.path = path
        self.at = self.counted = 0
        self.line, self.line_name = 1, f"{path}:1"

    def skip(self) -> cython.int:
        """Pass white space and comments, and return the next letter, or 0 at the end."""
        while self.at < self.span.size:
            letter: u8 = self.span.data[self.at]
            if letter in b" \t\n\r\v\f":
                self.at += 1
            elif letter == ord("#"):
                while self.at < self.span.size and self.span.data[self.at] not in b"\r\n":
                    self.at += 1
            elif letter == ord("/") and self.span.data[self.at + 1] == ord("*"):
                end = self.text.find(b"*/", self.at + 2)
                if end < 0:
                    raise self.error_here("this comment is never closed")
                self.at = end + 2
            else:
                return letter or 1
        return 0

    def at_end(self) -> cython.bint:
        return self.skip() == 0

    def mark(self) -> u64:
        """The position of the next word, to `rewind` to."""
        self.skip()
        return self.at

    def rewind(self, mark: u64) -> None:
        self.at = min(mark, self.span.size)

    def sees(self, literal: bytes) -> cython.bint:
        self.skip()
        wanted = span_of(literal)
        if not fits(self.at, wanted.size, self.span.size):
            return False
        return compare_bytes(self.span.data + self.at, wanted.data, wanted.size) == 0

    def accept(self, literal: bytes) -> cython.bint:
        if not self.sees(literal):
            return False
        self.at += len(literal)
        return True

    def expect(self, literal: bytes) -> None:
        if not self.accept(literal):
            raise self.unexpected(f"'{show(literal)}'")

    def accept_word(self, keyword: bytes, letters: bytes = SYMBOL) -> cython.bint:
        goes_on: cython.bint = (
            self.sees(keyword) and span_of(letters).data[self.span.data[self.at + len(keyword)]]
        )
        return not goes_on and self.accept(keyword)

    def bare_word(self, letters: bytes) -> bytes:
        """Take the run of `letters` that comes next, which may be empty."""
        self.skip()
        table = span_of(letters)
        start = self.at
        while self.at < self.span.size and table.data[self.span.data[self.at]]:
            self.at += 1
        return to_bytes(self.span.data + start, self.at - start)

    def word(self, letters: bytes, what: str = "a name") -> bytes:
        """Take a bare or quoted word."""
        if self.skip() != ord('"'):
            if word := self.bare_word(letters):
                return word
            raise self.unexpected(what)
        end = self.text.find(b'"', self.at + 1)
        if end < 0 or b"\0" in self.text[self.at : end]:
            raise self.error_here("this quote is never closed")
        word = self.text[self.at + 1 : end]
        self.at = end + 1
        return word

    def place(self) -> str:
        """The file and line of the next word."""
        self.skip()
        return self.place_here()

    def place_here(self) -> str:
        line = self.line
        for i in range(min(self.at, self.counted), max(self.at, self.counted)):
            if self.span.data[i] == ord("\n"):
                line += 1 if self.counted < self.at else -1
        if line != self.line:
            self.line, self.line_name = line, f"{self.path}:{line}"
        self.counted = self.at
        return self.line_name

    def unexpected(self, wanted: str, notes: Iterable[str] = ()) -> LinkError:
        start = self.mark()
        found = self.bare_word(SECTION)[:60] or self.text[start : start + 1]
        seen = f"'{show(found)}'" if found else "the end of the file"
        return self.error_at(start, f"expected {wanted} but found {seen}", notes)

    def error_at(self, mark: u64, message: str, notes: Iterable[str] = ()) -> LinkError:
        self.rewind(mark)
        return self.error_here(message, notes)

    def error_here(self, message: str, notes: Iterable[str] = ()) -> LinkError:
        line = self.text[: self.at].rpartition(b"\n")[2]
        before = show(line[-100:]).expandtabs()
        after = show(b"".join(self.text[self.at : self.at + 100].splitlines()[:1]))
        notes = [before + after, " " * len(before) + "^", *notes]
        return error("script", message, place=f"{self.place_here()}:{len(line) + 1}", notes=notes)


class ScriptReader:
    """What the parsers of one script share: the file being read, and what they have found."""

    def __init__(
        self,
        script: Script,
        options: Options,
        mode: Mode,
        read_include: Callable[[bytes], tuple[bytes, bytes] | None],
    ) -> None:
        self.script = script
        self.options = options
        self.mode = mode
        self.read_include = read_include
        self.scanner = Scanner(b"", "")
        self.open_paths: list[bytes] = []
        self.includes = self.constraints = 0
        self.statements: list[Statement] = []
        self.has_sections = False
        self.inputs: list[Input] = []
        self.mentions: list[Input] = []

    def block(self, read_item: Callable[[], None]) -> None:
        """Read items between braces. INCLUDE may stand for any number of them."""
        self.scanner.expect(b"{")
        while not self.scanner.accept(b"}"):
            if self.scanner.at_end():
                raise self.scanner.unexpected("'}'")
            self._item(read_item)

    def names(self, letters: bytes = PATTERN) -> list[bytes]:
        """Read names in parentheses, with or without commas."""
        self.scanner.expect(b"(")
        names = []
        while not self.scanner.accept(b")"):
            names.append(self.scanner.word(letters, "a name or ')'"))
            self.scanner.accept(b",")
        return names

    def name(self, letters: bytes = PATTERN) -> bytes:
        self.scanner.expect(b"(")
        name = self.scanner.word(letters)
        self.scanner.expect(b")")
        return name

    def read_file(self, text: bytes, path: bytes, read_item: Callable[[], None]) -> None:
        outer = self.scanner
        self.scanner = Scanner(text, show(path))
        self.script.texts[show(path)] = self.scanner.text
        self.open_paths.append(path)
        while not self.scanner.at_end():
            self._item(read_item)
        self.open_paths.pop()
        self.scanner = outer

    def _item(self, read_item: Callable[[], None]) -> None:
        scanner = self.scanner
        start = scanner.mark()
        if scanner.accept(b";"):
            return
        if not scanner.accept_word(b"INCLUDE"):
            read_item()
            return
        name = normalize_path(scanner.word(PATTERN, "a file"))
        found = self.read_include(name)
        self.includes += 1
        if found is None:
            notes = ["-L adds a folder to search"]
            raise scanner.error_at(start, f"cannot find {show(name)}", notes)
        if found[1] in self.open_paths:
            raise scanner.error_at(start, f"{show(name)} includes itself")
        if len(self.open_paths) > DEEPEST_INCLUDE or self.includes > MOST_INCLUDES:
            message = f"INCLUDE is limited to {DEEPEST_INCLUDE} levels and {MOST_INCLUDES} uses"
            raise scanner.error_at(start, message)
        self.read_file(*found, read_item)
