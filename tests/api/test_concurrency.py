"""Calls in several threads at once. Above all, these are for a Python that has no GIL."""

import ctypes
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from linking import compile_
from support import run

import fitlink

THREADS = 8
BOARD = """MEMORY { FLASH : ORIGIN = 0, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 8K }
ENTRY(start)
SECTIONS { .text : { *(.text*) *(.rodata*) } >FLASH  .bss : { *(.bss*) } >RAM }"""
STEP = """__attribute__((noinline)) static int step{n}(int x) {{
    volatile char room[{n} + 8]; return step{before}(x + room[x & 7]) * {n}; }}"""
FIRMWARE = (
    "int total; static int step0(int x) { return total += x; }"
    + "".join(STEP.format(n=n, before=n - 1) for n in range(1, 20))
    + "int (*const table[])(int) = {step7, step19}; void start(void) { table[total & 1](1); }"
)
# The first use of each feature imports it, so a new process starts all of them at once.
EVERY_JOB = f"""
import concurrent.futures, sys, fitlink
sys.setswitchinterval(1e-4)
def jobs(turn):
    compress = "--compress-debug-sections=" + ("zlib", "zstd")[turn % 2]
    words = ["a.o", "-Tboard.ld", "--gc-sections", "--build-id", "--threads=3"]
    images = [bytes(fitlink.link(args=[*words, each]).image) for each in (compress, "--shrink")]
    report = fitlink.format_size(fitlink.size(images[0], by="source"), "json")
    return images, report, fitlink.measure_stack(images[0], entries="start")["start"].bytes
with concurrent.futures.ThreadPoolExecutor({THREADS}) as pool:
    together = list(pool.map(jobs, range({3 * THREADS})))
alone = [jobs(0), jobs(1)]
print(together == alone * {3 * THREADS // 2}, alone[0][2] > 19 * 8)
"""


def test_links_and_reports_agree_with_those_made_alone():
    flags = "-mcpu=cortex-m4", "-Os", "-g", "-gz", "-ffunction-sections"
    compile_("a.c", FIRMWARE, *flags, compiler="arm-none-eabi-gcc")
    Path("board.ld").write_text(BOARD)
    assert run(sys.executable, "-c", EVERY_JOB).stdout == "True True\n"


def test_loaded_code_stays_while_any_thread_uses_it():
    provider = Path(compile_("one.c", "long one(void) { return 1; }")).read_bytes()
    user = Path(compile_("two.c", "long one(void); long two() { return one() + 1; }")).read_bytes()

    def load(turn):
        with fitlink.jit([provider], debug=turn % 4 == 0):
            loaded = fitlink.jit([user])  # It may take its function from another thread's.
        with loaded:
            return ctypes.CFUNCTYPE(ctypes.c_long)(loaded.address("two"))()

    with ThreadPoolExecutor(THREADS) as pool:
        assert set(pool.map(load, range(400))) == {2}
    with pytest.raises(fitlink.LinkError, match="undefined symbol: one"):
        fitlink.jit([user])


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_no_module_turns_the_gil_on():
    program = """import fitlink, importlib, sys
for name in [*fitlink.compiled.POSITIONS, "capstone", "lz4.block", "msgspec", "pycxxfilt"]:
    importlib.import_module(name)
for name in ("xxhash._xxhash", "zstandard.backend_c"):
    fitlink.compiled.import_extension(name)
print(sys._is_gil_enabled())"""
    assert run(sys.executable, "-c", program).stdout == "False\n"
