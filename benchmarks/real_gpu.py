"""Run pruned code on an NVIDIA GPU: `python benchmarks/real_gpu.py path/to/libcurand.so.10`.

It draws numbers from cuRAND before and after pruning it for the first GPU, and runs a kernel from
its PTX, from a fatbin that fitlink created, and from that fatbin pruned. Needs only the driver.
"""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from racing import scratch_folder

from fitlink import containers

COUNT = 256
SIZE = c_size_t(4 * COUNT)
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
GENERATORS = {"XORWOW": 101, "MRG32k3a": 121, "MTGP32": 141, "Philox": 161, "Sobol": 201}
SQUARES = b""".version 6.3
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 out) {
  .reg .b32 %r<2>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd0, [out];
  mov.u32 %r0, %tid.x;
  mul.lo.u32 %r1, %r0, %r0;
  mad.wide.u32 %rd1, %r0, 4, %rd0;
  st.u32 [%rd1], %r1;
  ret;
}
"""


def call(function, *arguments):
    if status := function(*arguments):
        sys.exit(f"{function.__name__} failed with status {status}")


class Gpu:
    def __init__(self):
        self.driver = driver = ctypes.CDLL("libcuda.so.1")
        device, major, minor, context = c_int(), c_int(), c_int(), c_void_p()
        call(driver.cuInit, 0)
        call(driver.cuDeviceGet, byref(device), 0)
        call(driver.cuDeviceGetAttribute, byref(major), CAPABILITY_MAJOR, device)
        call(driver.cuDeviceGetAttribute, byref(minor), CAPABILITY_MINOR, device)
        call(driver.cuDevicePrimaryCtxRetain, byref(context), device)
        call(driver.cuCtxSetCurrent, context)
        self.name = f"sm_{major.value}{minor.value}"
        self.buffer = c_uint64()
        call(driver.cuMemAlloc_v2, byref(self.buffer), SIZE)

    def take_result(self):
        """The buffer is cleared, so that a kernel that did not run cannot pass."""
        result = (ctypes.c_uint32 * COUNT)()
        call(self.driver.cuCtxSynchronize)
        call(self.driver.cuMemcpyDtoH_v2, result, self.buffer, SIZE)
        call(self.driver.cuMemsetD8_v2, self.buffer, 0, SIZE)
        return list(result)

    def draw(self, library, kind):
        curand, generator = ctypes.CDLL(str(library)), c_void_p()
        call(curand.curandCreateGenerator, byref(generator), kind)
        call(curand.curandGenerateUniform, generator, self.buffer, c_size_t(COUNT))
        return self.take_result()

    def squares(self, image):
        module, kernel = c_void_p(), c_void_p()
        call(self.driver.cuModuleLoadData, byref(module), image)
        call(self.driver.cuModuleGetFunction, byref(kernel), module, b"squares")
        parameters = (c_void_p * 1)(ctypes.addressof(self.buffer))
        call(self.driver.cuLaunchKernel, kernel, 1, 1, 1, COUNT, 1, 1, 0, None, parameters, None)
        return self.take_result()


def comparisons(gpu, library):
    pruned = Path("pruned.so").resolve()
    containers.prune(library, [gpu.name], pruned)
    for name, kind in GENERATORS.items():
        expected = gpu.draw(library, kind)
        yield f"cuRAND {name}", any(expected) and gpu.draw(pruned, kind) == expected
    containers.create({"compute_50": SQUARES, "compute_75": SQUARES}, "created.fatbin")
    containers.prune("created.fatbin", [gpu.name], "pruned.fatbin")
    images = {name: Path(name).read_bytes() for name in ("created.fatbin", "pruned.fatbin")}
    for name, image in {"PTX": SQUARES, **images}.items():
        yield name, gpu.squares(image) == [index * index for index in range(COUNT)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    curand_path = Path(sys.argv[1]).resolve()
    with scratch_folder():
        results = dict(comparisons(Gpu(), curand_path))
    for title, agrees in results.items():
        print(f"{title:20}", "agrees" if agrees else "DIFFERS")
    sys.exit(not all(results.values()))
