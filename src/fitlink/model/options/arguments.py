"""GNU ld's command line: response files, and options with one dash or two, joined or not."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error, show, suggest
from fitlink.files import read_file, split_encoding
from fitlink.model.options import Input, Options
from fitlink.model.options.keywords import KEYWORDS
from fitlink.model.options.long_options import GNU, GNU_TWO_DASHES, OTHERS, completions
from fitlink.model.options.table import OPTIONS
from fitlink.native.host import normalize_path, to_gnu_quoting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from fitlink.model.options.table import Row

MOST_RESPONSE_FILES = 2000


def _by_name(rows: Iterable[Row]) -> dict[bytes, Row]:
    return {name: row for row in rows for name in row[0].encode().split()}


_OPTIONS = _by_name(row for rows in OPTIONS.values() for row in rows)
_KEYWORDS = _by_name(KEYWORDS)


def parse_arguments(arguments: list[bytes], options: Options) -> None:
    options.arguments = _expand_response_files(arguments, options.response_files)
    words = iter(options.arguments)
    for word in words:
        if b"\0" in word:
            raise error("bad-option", f"an argument holds a zero byte: {word[:80]!r}")
        if not word.startswith(b"-") or word == b"-":
            options.inputs.append(Input("file", normalize_path(word), options.mode))
            continue
        row, argument = _recognise(word, words)
        if argument is None and row[1] and not row[1].startswith("["):
            argument = next(words, None)
            if argument is None:
                raise error("bad-option", f"{show(word)} needs an argument, {row[1]}")
        try:
            _apply(row, argument or b"", options)
        except ValueError as cause:
            raise error("bad-option", f"bad option {show(word)}: {cause}") from None


def each_option(arguments: list[bytes]) -> Iterator[tuple[list[bytes], Options]]:
    """The words of each option or file in arguments that have been parsed, and what they set."""
    words: list[bytes] = []
    for word in arguments:
        words.append(word)
        alone = Options()
        alone.saved_modes.append(alone.mode)  # So that --pop-state can be read by itself.
        try:
            parse_arguments(words, alone)
        except LinkError:  # The option's argument is the next word.
            continue
        yield words, alone
        words = []


def _recognise(word: bytes, rest: Iterator[bytes]) -> tuple[Row, bytes | None]:
    """Return an option's row, and the argument if one is joined to it."""
    if name := _long_name(word):
        _, equals, argument = word.partition(b"=")
        row = _OPTIONS.get(name)
        if not row:
            raise _unsupported(word, "--" + show(name))
        if equals and not row[1]:
            raise error("bad-option", f"bad option {show(word)}: it takes no argument")
        return row, argument if equals else None
    if word.startswith(b"-z"):
        keyword = word[2:] or next(rest, b"")
        name, equals, argument = keyword.partition(b"=")
        row = _KEYWORDS.get(name)
        if not row or bool(row[1]) != bool(equals):
            raise _unknown(b"-z " + keyword, [b"-z " + known for known in _KEYWORDS])
        return row, argument
    row = _OPTIONS.get(word[1:2])
    if not row or (len(word) > 2 and not row[1]):
        raise _unknown(word, [b"--" + known for known in _OPTIONS])
    return row, word[2:] or None


def _long_name(word: bytes) -> bytes | None:
    """The long option that a word spells or abbreviates. Any other word is a short option."""
    two_dashes = word.startswith(b"--")
    start = word[1 + two_dashes :].partition(b"=")[0]
    if not start or (not two_dashes and (len(word) == 2 or word.startswith(b"-l"))):
        return None
    # As in GNU ld, -omagic and -output name the files "magic" and "utput".
    if len(start) > 1 and start in _OPTIONS and (two_dashes or not start.startswith(b"o")):
        return start
    found = completions(start, GNU)
    if two_dashes and not found:
        found = completions(start, GNU_TWO_DASHES)
    if len(found) > 1:
        notes = [f"it is the start of --{show(b', --'.join(found))}"]
        raise error("unknown-option", f"{show(word)} is ambiguous", notes=notes, option=show(word))
    if found:
        return found[0]
    return start if completions(start, OTHERS) == [start] else None


def _unsupported(word: bytes, name: str) -> LinkError:
    from fitlink.model.options.refusals import way_out

    notes = [advice] if (advice := way_out(name)) else []
    return error("unknown-option", f"{name} is not supported", notes=notes, option=show(word))


def _unknown(word: bytes, known: list[bytes]) -> LinkError:
    from fitlink.model.options.refusals import way_out

    name = show(word.partition(b"=")[0])
    if way_out(name):
        return _unsupported(word, name)
    notes = suggest(name, map(show, known))
    return error("unknown-option", f"unknown option {show(word)}", notes=notes, option=show(word))


def _apply(row: Row, argument: bytes, options: Options) -> None:
    effect = row[2]
    if effect is None:
        return
    if row[1] in ("FILE", "DIR"):
        argument = normalize_path(argument)
    if callable(effect):
        effect(options, argument)
        return
    field, value = effect
    if value is list:
        getattr(options, field).append(argument)
    elif field.startswith("mode."):
        options.mode = options.mode.changed(**{field.removeprefix("mode."): value})
    else:
        setattr(options, field, _convert(value, argument))


def _convert(value: object, argument: bytes) -> object:
    if value is bytes:
        return argument
    if value is int:
        if not 0 <= (number := int(argument, 0)) < 1 << 64:
            raise ValueError("the number is out of range")
        return number
    if isinstance(value, tuple):
        if show(argument) not in value:
            raise ValueError(f"expected one of {', '.join(value)}")
        return show(argument)
    return value


def _expand_response_files(arguments: list[bytes], read: list[bytes]) -> list[bytes]:
    expanded = []
    pending = arguments[::-1]
    while pending:
        word = pending.pop()
        if not word.startswith(b"@") or b"\0" in word:
            expanded.append(word)
            continue
        read.append(path := normalize_path(word[1:]))
        if len(read) > MOST_RESPONSE_FILES:
            message = f"more than {MOST_RESPONSE_FILES} response files; does this one name itself?"
            raise error("too-deep", message, place=show(path))
        pending += reversed(_split(to_gnu_quoting(split_encoding(read_file(path))[1]), path))
    return expanded


def _split(text: bytes, path: bytes) -> list[bytes]:
    """Split at white space. Quotes of both kinds group, and a backslash escapes even in them."""
    if b"\0" in text:
        message = "this response file is in UTF-16, or is not text; save it as UTF-8"
        raise error("bad-option", message, place=show(path))
    if not any(special in text for special in (b'"', b"'", b"\\")):
        return text.split()
    words = []
    word: bytearray | None = None
    quote = None
    letters = iter(text)
    for letter in letters:
        if quote is None and letter in b" \t\n\r\v\f":
            if word is not None:
                words.append(bytes(word))
            word = None
            continue
        word = bytearray() if word is None else word
        if letter == ord("\\"):
            word.append(next(letters, letter))
        elif letter == quote:
            quote = None
        elif quote is None and letter in b"'\"":
            quote = letter
        else:
            word.append(letter)
    if quote is not None:
        raise error("bad-option", "a quote is never closed", place=show(path))
    return words if word is None else [*words, bytes(word)]
