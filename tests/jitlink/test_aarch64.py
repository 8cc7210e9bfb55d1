"""AArch64 code is loaded into this process as if it were native, and Unicorn runs those pages."""

import ctypes
import mmap

import pytest
import unicorn
from linking import compile_
from unicorn import arm64_const as arm64

import fitlink
from fitlink.jitlink import linking, process

# Only the emulator has these. They are more than 4 GiB from the loaded code's usual place.
OUTSIDE, STACK = 0x2345_0000_0000, 0x2345_0001_0000
TRIPLE, NOTHING, BIAS, END = OUTSIDE, OUTSIDE + 4, OUTSIDE + 8, OUTSIDE + 16
SOURCE = """extern long bias, triple(long); int atexit(void (*)(void));
long count = 1; static const char *const words[] = {"a", "bc"};
long f(long n) { count += triple(n); return count + bias + words[n & 1][0]; }
void g(void) { atexit(g); }
extern char __dso_handle; void *h(void) { return &__dso_handle; }"""
MODELS = [
    ("aarch64-linux-gnu-gcc-12",),
    ("aarch64-linux-gnu-gcc-12", "-fPIC", "-mbranch-protection=bti"),
    ("aarch64-linux-gnu-gcc-12", "-fno-pic"),
    ("aarch64-linux-gnu-gcc-12", "-fno-pic", "-mcmodel=tiny"),
    ("clang-22", "--target=aarch64-linux-gnu", "-fno-pic", "-mcmodel=large"),
]


@pytest.fixture(scope="module", autouse=True)
def reserve_outside():
    """Code that must be near those addresses could otherwise be loaded over them."""
    library = ctypes.CDLL(None)
    library.mmap.restype = ctypes.c_void_p
    extent = ctypes.c_void_p(OUTSIDE), ctypes.c_long(STACK - OUTSIDE)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    assert library.mmap(*extent, 0, flags, -1, ctypes.c_long(0)) == OUTSIDE
    yield
    library.munmap(*extent)


def copy_page(emulator, access, address, size, value, context):
    page = address & -4096
    emulator.mem_map(page, 4096)
    emulator.mem_write(page, ctypes.string_at(page, 4096))
    return True


def emulate(address, argument):
    """Return the first three registers."""
    emulator = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    emulator.mem_map(OUTSIDE, STACK - OUTSIDE)
    emulator.mem_write(TRIPLE, bytes.fromhex("0004008b c0035fd6"))  # add x0, x0, x0, lsl 1; ret
    emulator.mem_write(BIAS, (1000).to_bytes(8, "little"))
    emulator.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, copy_page)
    emulator.reg_write(arm64.UC_ARM64_REG_SP, STACK)
    emulator.reg_write(arm64.UC_ARM64_REG_LR, END)
    emulator.reg_write(arm64.UC_ARM64_REG_X0, argument)
    emulator.reg_write(arm64.UC_ARM64_REG_X1, 1)
    emulator.emu_start(address, END, count=200)
    assert emulator.reg_read(arm64.UC_ARM64_REG_PC) == END
    return [emulator.reg_read(arm64.UC_ARM64_REG_X0 + number) for number in range(3)]


@pytest.mark.parametrize("model", MODELS, ids=" ".join)
def test_far_functions_and_variables_are_reached(model, monkeypatch):
    monkeypatch.setattr(linking, "LINUX_MACHINE", "aarch64")
    made = compile_("a.c", SOURCE, "-O1", *model[1:], compiler=model[0])
    symbols = {"triple": TRIPLE, "bias": BIAS, "__cxa_atexit": NOTHING}
    with fitlink.jit([made], symbols=symbols) as loaded:
        assert emulate(loaded.address("f"), 5)[0] == 16 + 1000 + ord("b")
        handle = emulate(loaded.address("h"), 0)[0]
        assert emulate(loaded.address("g"), 0) == [loaded.address("g"), 0, handle]


def test_fragments_of_init_make_a_function_that_returns(monkeypatch):
    results = []
    monkeypatch.setattr(linking, "LINUX_MACHINE", "aarch64")
    monkeypatch.setattr(process, "construct", lambda address: results.append(emulate(address, 5)))
    monkeypatch.setattr(process, "add_destructor", lambda address, handle: None)
    made = compile_("a.s", '.section .init, "ax"; bl triple', compiler=MODELS[0][0])
    fitlink.jit([made, made], symbols={"triple": TRIPLE}).close()
    assert [registers[0] for registers in results] == [45]


def test_a_thread_local_variable_is_refused_by_its_own_name(monkeypatch):
    monkeypatch.setattr(linking, "LINUX_MACHINE", "aarch64")
    source = "static __thread int depth; int f(void) { return depth++; }"
    with pytest.raises(fitlink.LinkError, match="depth is thread-local"):
        fitlink.jit([compile_("a.c", source, compiler="aarch64-linux-gnu-gcc-12")])
