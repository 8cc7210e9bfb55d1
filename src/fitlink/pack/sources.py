"""The C and LLVM IR forms.

Both hold the blob as a string literal. A compiler keeps a literal as one run of bytes, whereas
each element of an array's initialiser becomes a node of its syntax tree.
"""

import re
from collections.abc import Iterator

from fitlink.diagnostics import error
from fitlink.elf import object_writer
from fitlink.pack.embedding import SIZE_WIDTH, Embedding

BYTES_PER_LINE = 256
C_LARGEST = 2**31 - 2

C_VALID = r"[A-Za-z_][A-Za-z0-9_]*"
C_RESERVED = "|".join(
    r"""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char(8|16|32)_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    continue contract_assert decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq
    main std linux unix i386 WIN32 WIN64 WINNT _[A-Y]\w* __\w+__ __builtin_\w+ FITLINK_\w+
    __(asm|attribute|alignof|const|cplusplus|declspec|inline|int\d+|linux|restrict|signed|thread)
    __(typeof|unix|volatile|x86_64|amd64)
    """.split()  # noqa: SIM905 (a list would take a line for each word)
)
LLVM_VALID = r"[A-Za-z$._-][A-Za-z0-9$._-]*"
LLVM_RESERVED = r"llvm\..*|\.L.*|\."

C_HEAD = """\
/* Written by fitlink. The array holds {size} bytes, and then a zero. */
#if defined(_WIN32) || defined(__CYGWIN__)
#define FITLINK_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define FITLINK_EXPORT __attribute__((visibility("default")))
#else
#define FITLINK_EXPORT
#endif
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif
#ifdef __cplusplus
extern "C" {{
#endif

extern FITLINK_EXPORT const unsigned char {symbol}[{size} + 1];
#ifdef _MSC_VER
{windows_section}__declspec(align({alignment}))
#else
__attribute__((aligned({alignment}){gnu_section}))
#endif
const unsigned char {symbol}[{size} + 1] = ""
"""
C_SIZE = """
extern FITLINK_EXPORT const unsigned long long {size_symbol};
const unsigned long long {size_symbol} = {size};
"""
C_REGISTRATION = """
int {register}(const char *, void *);
#ifndef _MSC_VER
__attribute__((constructor))
#endif
static void FITLINK_register_{symbol}(void) {{ {register}("{symbol}", (void *){symbol}); }}
#ifdef _MSC_VER
#pragma section(".CRT$XCU", read)
__declspec(allocate(".CRT$XCU")) void (*FITLINK_start_{symbol})(void) = FITLINK_register_{symbol};
#endif
"""
C_TAIL = """
#ifdef __cplusplus
}
#endif
"""

LLVM_REGISTRATION = """
@"name of {symbol}" = private constant [{length} x i8] c"{symbol}\\00"
@llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}]
  [{{ i32, ptr, ptr }} {{ i32 65535, ptr @"register {symbol}", ptr null }}]

declare i32 @{register}(ptr, ptr)

define private void @"register {symbol}"() {{
  %status = call i32 @{register}(ptr @"name of {symbol}", ptr @{symbol})
  ret void
}}
"""


class Escaper:
    """Spells bytes for a string literal, with no loop over them in Python.

    Each byte gets a slot as wide as the longest spelling. One `translate` fills each column of the
    slots, and a last one deletes the NULs that pad the shorter spellings.
    """

    def __init__(self, escape: bytes) -> None:
        # A question mark could begin a trigraph.
        plain = set(range(ord(" "), ord("~") + 1)) - set(b'"\\?')
        self.width = len(escape % 0)
        slots = b"".join(
            bytes([byte]).ljust(self.width, b"\0") if byte in plain else escape % byte
            for byte in range(256)
        )
        self.columns = [slots[column :: self.width] for column in range(self.width)]

    def lines(self, data: bytes, separator: bytes = b"") -> bytes:
        slots = bytearray(len(data) * self.width)
        for index, column in enumerate(self.columns):
            slots[index :: self.width] = data.translate(column)
        step = BYTES_PER_LINE * self.width
        rows = (slots[start : start + step] for start in range(0, len(slots), step))
        return separator.join(rows).translate(None, b"\0")


def section_of(embedding: Embedding) -> str:
    return embedding.section or (".lrodata" if embedding.blob.size > object_writer.HUGE else "")


def c_source(embedding: Embedding) -> Iterator[bytes]:
    embedding.check_symbols(C_VALID, C_RESERVED, "C and C++")
    size, section = embedding.blob.size, section_of(embedding)
    if size > C_LARGEST:
        message = f"C compilers take a string of at most {C_LARGEST} bytes, and this one has {size}"
        raise error("blob-too-large", message, notes=["write an object instead"], size=size)
    windows = f'#pragma section("{section}", read)\n__declspec(allocate("{section}")) '
    fields = vars(embedding) | {
        "size": size,
        "gnu_section": section and f', section("{section}")',
        "windows_section": section and windows,
    }
    yield C_HEAD.format_map(fields).encode()
    escaper = Escaper(b"\\%03o")
    for chunk in embedding.blob.chunks():
        yield b'"%s"\n' % escaper.lines(bytes(chunk), b'"\n"')
    yield b";\n"
    if embedding.size_symbol:
        yield C_SIZE.format_map(fields).encode()
    if embedding.register:
        yield C_REGISTRATION.format_map(fields).encode()
    yield C_TAIL.encode()


def llvm_source(embedding: Embedding, target: str | None) -> Iterator[bytes]:
    """A `target` that is a triple is recorded. Otherwise the module suits any."""
    embedding.check_symbols(LLVM_VALID, LLVM_RESERVED, "LLVM IR")
    size, section = embedding.blob.size, section_of(embedding)
    yield b"; Written by fitlink.\n"
    triple = re.fullmatch(r"[\w.]+(-[\w.]+){2,3}", target or "", re.ASCII)
    if triple:
        yield f'target triple = "{triple[0]}"\n'.encode()
    linkage = (
        "dllexport constant" if re.search("windows|mingw|cygwin", target or "") else "constant"
    )
    yield f'\n@{embedding.symbol} = {linkage} [{size} x i8] c"'.encode()
    escaper = Escaper(b"\\%02X")
    for chunk in embedding.blob.chunks():
        yield escaper.lines(bytes(chunk))
    placement = [
        section and f'section "{section}"',
        'code_model "large"' if size > object_writer.HUGE else "",
        f"align {embedding.alignment}",
    ]
    yield f'", {", ".join(filter(None, placement))}\n'.encode()
    if embedding.size_symbol:
        yield f"@{embedding.size_symbol} = {linkage} i64 {size}, align {SIZE_WIDTH}\n".encode()
    if embedding.register:
        yield LLVM_REGISTRATION.format(length=len(embedding.symbol) + 1, **vars(embedding)).encode()
