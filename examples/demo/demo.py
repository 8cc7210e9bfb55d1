"""From C source to a host library with firmware inside: `python demo.py FOLDER`.

Needs the `demo` extra: ziglang compiles, and unicorn stands in for the microcontroller.
"""

import ctypes
import struct
import subprocess
import sys
from pathlib import Path

import unicorn
from unicorn.arm_const import UC_ARM_REG_SP

import fitlink

HERE = Path(__file__).resolve().parent
FLASH, RAM = 0x0800_0000, 0x2000_0000
SAMPLES, TAPS = list(range(264)), [1, 3, 5, 7, 7, 5, 3, 1]


def step(title):
    print(f"\n== {title}", flush=True)


def compile_c(name, folder, *flags):
    output = folder / f"{name}.o"
    zig = [sys.executable, "-m", "ziglang", "cc", "-O2", "-g0", "-fno-unwind-tables", *flags]
    subprocess.run([*zig, "-c", HERE / f"{name}.c", "-o", output], check=True)
    return output


def emulate(flash, symbols):
    """Boot a flash image. Return the filter's output, and how deep the stack went."""
    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    core.mem_map(FLASH, 16 << 10)
    core.mem_map(RAM, 8 << 10)
    core.mem_write(FLASH, flash)
    for name, values in (("samples", SAMPLES), ("taps", TAPS)):
        core.mem_write(symbols[name].address, struct.pack(f"<{len(values)}i", *values))
    top, reset = struct.unpack_from("<II", flash)
    core.reg_write(UC_ARM_REG_SP, top)
    pointers = set()
    core.hook_add(unicorn.UC_HOOK_CODE, lambda *_: pointers.add(core.reg_read(UC_ARM_REG_SP)))
    core.emu_start(reset, symbols["halt"].address & ~1, count=1_000_000)
    output = struct.unpack("<256i", core.mem_read(symbols["filtered"].address, 1024))
    return list(output), top - min(pointers)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)

    step("Link a host program and run it")
    hello = compile_c("hello", folder, "--target=x86_64-linux-none", "-fno-stack-protector")
    fitlink.link([hello], output=folder / "hello")
    subprocess.run([folder / "hello"], check=True)

    step("Link a Cortex-M4 kernel: measure its stack, and place its buffers in banks")
    kernel = compile_c("kernel", folder, "--target=thumb-freestanding-eabi", "-mcpu=cortex_m4")
    report, plan = folder / "report.html", HERE / "plan.toml"
    firmware = fitlink.link(
        [kernel], plan=plan, output=folder / "kernel.elf", args=[f"--report={report}"]
    )
    symbols = firmware.symbols
    reserved = symbols["__stack_high"].address - symbols["__stack_low"].address
    for name in ("samples", "taps", "filtered", "__stack_low"):
        address = symbols[name].address
        print(f"{name:12} {address:#x}  bank {(address - RAM) // 2048}")

    step("Pack its flash image into a host library, and load that from Python")
    image = fitlink.link([kernel], plan=plan, args=["--oformat=binary"]).image
    fitlink.embed(image, folder / "libkernel.so", symbol="firmware")
    library = ctypes.CDLL(str(folder / "libkernel.so"))
    size = ctypes.c_uint64.in_dll(library, "firmware_size").value
    flash = bytes((ctypes.c_char * size).in_dll(library, "firmware"))
    print(f"libkernel.so holds {size} bytes of firmware")

    step("Run it in an emulator")
    output, depth = emulate(flash, symbols)
    expected = [sum(tap * SAMPLES[i + j] for j, tap in enumerate(TAPS)) for i in range(256)]
    if output != expected or depth > reserved:
        sys.exit("the kernel went wrong")
    print(f"the output is right: {output[:4]}...")
    print(f"the stack went {depth} bytes deep, and the linker had reserved {reserved}")
    print(f"\nThe report is in {report}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
