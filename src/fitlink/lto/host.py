"""The child process that holds one plugin, and speaks `plugin-api.h` to it.

Plugins keep global state, print, and call `exit`, so none is loaded into the linker. This file is
run as a script and imports nothing of fitlink's. Requests and replies are marshalled values on its
standard input and output. All that the plugin and its compilers say goes to standard error.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import signal
import sys
from ctypes import POINTER, byref, c_byte, c_char_p, c_int, c_int64, c_uint64, c_void_p

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    Extent: TypeAlias = tuple[bytes, int, int]  # A path, an offset and a size.
    Entry: TypeAlias = tuple[bytes, int, int, int, bool]  # Name, kind, visibility, size, COMDAT.

OK, NO_SYMBOLS = 0, 1
INFO, WARNING, ERROR, FATAL = range(4)
LONGEST_MESSAGE = 1 << 16
MOST_MESSAGE_ARGUMENTS = 8

# enum ld_plugin_tag
API_VERSION, GOLD_VERSION, LINKER_OUTPUT, OPTION = 1, 2, 3, 4
HOOKS = CLAIM_FILE, ALL_SYMBOLS_READ, CLEANUP = 5, 6, 7
ADD_SYMBOLS, ADD_INPUT_FILE, MESSAGE, GET_INPUT_FILE, RELEASE_INPUT_FILE = 8, 10, 11, 12, 13
ADD_INPUT_LIBRARY, OUTPUT_NAME, SET_EXTRA_LIBRARY_PATH, GET_VIEW = 14, 15, 16, 18
GET_WRAP_SYMBOLS = 32
GET_SYMBOLS = (9, 25, 28)  # Plugins insist on the first version, and call the last they know.


class Tag(ctypes.Structure):
    _fields_ = [("tag", c_int), ("value", c_void_p)]


class File(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("descriptor", c_int),
        ("offset", c_int64),
        ("size", c_int64),
        ("handle", c_void_p),
    ]


class PluginSymbol(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("version", c_char_p),
        ("kind", c_byte),
        ("visibility", c_int),
        ("size", c_uint64),
        ("comdat_key", c_char_p),
        ("resolution", c_int),
    ]


class Host:
    """A file's handle is its position in `files`, from 1."""

    def __init__(self) -> None:
        self.files: list[File] = []
        self.views: dict[int, bytes] = {}
        self.entries: list[Entry] = []
        self.answers: dict[int, bytes | None] = {}
        self.replaced = (c_char_p * 0)()
        self.claimed: list[int] = []
        self.hooks: dict[int, int] = {}
        self.objects: list[bytes] = []
        self.libraries: list[bytes] = []
        self.library_paths: list[bytes] = []
        self.failed = False

    def start(self, path: bytes, options: list[bytes], output: bytes, output_kind: int) -> None:
        table = (c_void_p, c_int, POINTER(PluginSymbol))
        # The plugin keeps pointers into all of these.
        self.values: list[tuple[int, Any]] = [
            (MESSAGE, callback(self.message, c_int, *[c_void_p] * (1 + MOST_MESSAGE_ARGUMENTS))),
            (API_VERSION, 1),
            # gcc orders its table of offloaded functions by where the linker puts compiled
            # objects. Like gold, fitlink puts them at the first bytecode file, even in an archive.
            (GOLD_VERSION, 116),
            (LINKER_OUTPUT, output_kind),
            (OUTPUT_NAME, output),
            *((OPTION, option) for option in options),
            *map(self.registrar, HOOKS),
            (ADD_SYMBOLS, callback(self.add_symbols, *table)),
            *((tag, callback(self.get_symbols, *table)) for tag in GET_SYMBOLS),
            (GET_WRAP_SYMBOLS, callback(self.get_wrap_symbols, *[POINTER(c_uint64)] * 2)),
            (GET_INPUT_FILE, callback(self.get_input_file, c_void_p, POINTER(File))),
            (RELEASE_INPUT_FILE, callback(self.release_input_file, c_void_p)),
            (GET_VIEW, callback(self.get_view, c_void_p, POINTER(c_char_p))),
            (ADD_INPUT_FILE, callback(self.objects.append, c_char_p)),
            (ADD_INPUT_LIBRARY, callback(self.libraries.append, c_char_p)),
            (SET_EXTRA_LIBRARY_PATH, callback(self.library_paths.append, c_char_p)),
        ]
        tags = [Tag(tag, ctypes.cast(value, c_void_p)) for tag, value in self.values]
        self.tags = (Tag * (len(tags) + 1))(*tags)
        self.check(ctypes.CDLL(os.fsdecode(path)).onload(self.tags))

    def claim(self, extent: Extent) -> list[Entry] | None:
        """The symbols of a file, if the plugin takes it."""
        path, offset, size = extent
        self.files.append(File(path, -1, offset, size, len(self.files) + 1))
        handle, claimed, self.entries = len(self.files), c_int(), []
        self.call(CLAIM_FILE, byref(self.open(handle)), byref(claimed))
        self.release_input_file(handle)
        if not claimed:
            return None
        self.claimed.append(handle)
        return self.entries

    def compile(self, answers: list[bytes | None]) -> tuple[list[bytes], ...]:
        """`answers` has the resolutions of each claimed file, or None if it is not in the link."""
        self.answers = dict(zip(self.claimed, answers, strict=True))
        self.call(ALL_SYMBOLS_READ)
        return self.objects, self.libraries, self.library_paths

    def replace(self, names: list[bytes]) -> None:
        """Have the plugin leave alone the calls of these functions."""
        self.replaced = (c_char_p * len(names))(*names)

    def clean_up(self) -> None:
        self.call(CLEANUP)

    def call(self, hook: int, *pointers: object) -> None:
        if hook in self.hooks:
            function = ctypes.CFUNCTYPE(c_int, *[c_void_p] * len(pointers))(self.hooks[hook])
            self.check(function(*pointers))

    def check(self, status: int) -> None:
        if status != OK or self.failed:
            os._exit(1)

    def open(self, handle: int) -> File:
        file = self.files[handle - 1]
        if file.descriptor < 0:
            file.descriptor = os.open(file.name, os.O_RDONLY)
        return file

    def registrar(self, hook: int) -> tuple[int, Any]:
        return hook, callback(lambda function: self.hooks.update({hook: function}), c_void_p)

    def message(self, level: int, *arguments: int | None) -> None:
        """This stands for a variadic function, whose arguments the ABIs pass as any others."""
        text = ctypes.create_string_buffer(LONGEST_MESSAGE)
        ctypes.CDLL(None).snprintf(text, c_uint64(len(text)), *map(c_void_p, arguments))
        os.write(sys.stderr.fileno(), b"warning: " * (level == WARNING) + text.value + b"\n")
        self.failed |= level >= ERROR
        if level == FATAL:
            os._exit(1)

    def add_symbols(self, handle: int, count: int, symbols: Any) -> None:
        self.entries += [
            (each.name, each.kind, each.visibility, each.size, bool(each.comdat_key))
            for each in symbols[:count]
        ]

    def get_symbols(self, handle: int, count: int, symbols: Any) -> int:
        answers = self.answers[handle]
        for symbol, answer in zip(symbols[:count], answers or b"", strict=False):
            symbol.resolution = answer
        return NO_SYMBOLS if answers is None else OK

    def get_wrap_symbols(self, count: Any, names: Any) -> None:
        count[0], names[0] = len(self.replaced), ctypes.addressof(self.replaced)

    def get_input_file(self, handle: int, file: Any) -> None:
        file[0] = self.open(handle)

    def release_input_file(self, handle: int) -> None:
        file = self.files[handle - 1]
        if file.descriptor >= 0:
            os.close(file.descriptor)
            file.descriptor = -1

    def get_view(self, handle: int, view: Any) -> None:
        if handle not in self.views:
            file = self.files[handle - 1]
            with open(file.name, "rb") as stream:
                stream.seek(file.offset)
                self.views[handle] = stream.read(file.size)
        view[0] = self.views[handle]


def callback(function: Callable[..., int | None], *types: Any) -> Any:
    """An exception cannot pass through the plugin, so a failure ends the process here."""

    def call(*arguments: object) -> int:
        return attempt(function, *arguments) or OK

    return ctypes.CFUNCTYPE(c_int, *types)(call)


def attempt(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as cause:
        print(cause, file=sys.stderr, flush=True)
        os._exit(1)


def serve() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # For the compilers, which inherit it.
    host = Host()
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        while requests.peek(1):
            action, *arguments = marshal.load(requests)
            reply = marshal.dumps(attempt(getattr(host, action), *arguments))
            replies.write(len(reply).to_bytes(8) + reply)
            replies.flush()


if __name__ == "__main__":
    serve()
