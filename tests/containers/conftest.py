import pytest
from support import run

KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" __attribute__((global)) void NAME(float *p) { p[0] = sizeof __func__; }
"""


@pytest.fixture
def hipcc(tmp_path):
    """Compile a kernel called `name`. The fixed id makes its code the same in every mode."""

    def compile_kernel(name, output, *flags):
        (tmp_path / "kernel.hip").write_text(KERNEL)
        run(
            *["clang-22", "-x", "hip", "-nogpulib", "-nogpuinc", "-O2", "-fPIC", "-c"],
            *[f"-DNAME={name}", f"-cuid={name}", "kernel.hip", "-o", output, *flags],
        )
        return (tmp_path / output).read_bytes()

    return compile_kernel
