"""GPU code with known figures."""

import struct
from pathlib import Path

from support import run

SOURCE = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
namespace demo {
template <int N> __attribute__((global, amdgpu_num_vgpr(24))) void reverse(volatile float *p) {
  float a[N];
#pragma unroll
  for (int i = 0; i < N; i++) a[i] = p[i];
#pragma unroll
  for (int i = 0; i < N; i++) p[i] = a[N - 1 - i];
}
template __attribute__((global)) void reverse<2>(volatile float *);
template __attribute__((global)) void reverse<COUNT>(volatile float *);
}
__attribute__((global)) void tile(int *p) {
  __attribute__((shared)) volatile int s[100];
  s[p[0]] = 1;
  p[1] = s[p[2]];
}
"""


def compile_hip(output, count, *flags):
    Path("k.hip").write_text(SOURCE)
    run(
        *["clang-22", "-x", "hip", "-nogpulib", "-nogpuinc", "-O2", "-fPIC", "-c", "k.hip"],
        *["--offload-arch=gfx1100", f"-DCOUNT={count}", "-o", output, *flags],
    )
    return Path(output).read_bytes()


def code_object(output, count, *flags):
    return compile_hip(output, count, "--cuda-device-only", "--no-gpu-bundle-output", *flags)


def hip_library(output, count):
    compile_hip("host.o", count, "--offload-arch=gfx90a")
    run("gcc", "-shared", "host.o", "-o", output)


def cubin(registers=40, version=130):
    """Two kernels for sm_90, laid out as ptxas does. `small` has a stack with no bound."""

    def attribute(kind, *words):
        return struct.pack(f"<BBH{len(words)}I", 4, kind, 4 * len(words), *words)

    figures = [
        (0x2F, 1, registers),
        (0x12, 1, 24),
        (0x2F, 2, 12),
        (0x11, 2, 8),
        (0x12, 2, 2**32 - 1),
    ]
    symbols = bytes(24) + b"".join(
        struct.pack("<IBBHQQ", name, 0x12, 0x10, section, 0, size)
        for name, section, size in [(1, 6, 256), (5, 7, 128)]
    )
    sections = [
        (b".strtab", 3, 0, b"\0big\0small\0"),
        (b".symtab", 2, 0, symbols),
        (b".nv.info", 0x70000000, 0, b"".join(attribute(*each) for each in figures)),
        (b".nv.info.big", 0x70000000, 0, b"\3\x1b\xff\0" + attribute(0x55, 1, 16, 1, 32)),
        (b".text.big", 1, 6, bytes(256)),
        (b".text.small", 1, 6, bytes(128)),
        (b".nv.shared.big", 8, 3, bytes(1024)),
        (b".nv.info.small", 0x70000000, 0, attribute(0x37, version)),
    ]
    names = b"\0.shstrtab\0" + b"".join(name + b"\0" for name, *_ in sections)
    body, table = b"", bytes(64)
    for name, kind, flags, data in [(b".shstrtab", 3, 0, names), *sections]:
        at = names.index(name + b"\0")
        table += struct.pack(
            "<IIQQQQIIQQ", at, kind, flags, 0, 64 + len(body), len(data), 2, 0, 1, 0
        )
        body += data * (kind != 8)
    fields = 2, 190, 1, 0, 0, 64 + len(body), 0x6005A04, 64, 56, 0, 64, len(table) // 64, 1
    identity = b"\x7fELF\2\1\1\x41\x08".ljust(16, b"\0")
    return identity + struct.pack("<HHIQQQIHHHHHH", *fields) + body + table
