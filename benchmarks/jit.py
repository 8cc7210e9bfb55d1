"""Time small links from Python: `python benchmarks/jit.py [load] [triton]`.

load goes from an object's bytes to a function's address, beside llvmlite's MCJIT and ORC. triton
links a matrix product for an AMD GPU, beside the lld in Triton's process. Each needs that package,
and neither needs a GPU. Every figure is the median CPU time of a call, with the tools taking turns.
"""

import ctypes
import itertools
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from racing import scratch_folder

import fitlink

TURNS = 15
FUNCTION = """define double @f{0}(i32 %n) section ".text{1}" {{
  %x = sitofp i32 %n to double
  %sine = call double @sin(double %x)
  %result = fadd double %sine, {0}.5
  ret double %result
}}
"""


def compare(title, calls, jobs):
    """A job may return a function that undoes it, which is not timed."""
    times = {name: [] for name in jobs}
    for _, name, _ in itertools.product(range(TURNS), jobs, range(calls)):
        start = time.process_time()
        undo = jobs[name]()
        times[name].append(time.process_time() - start)
        if callable(undo):
            undo()
    medians = {name: statistics.median(each) for name, each in times.items()}
    print(title)
    for name, median in medians.items():
        share = medians["fitlink"] / median
        print(f"  {name:36}{1000 * median:9.3f} ms   fitlink takes {share:.3f} of that")


def load(count, apart=False):
    """With `apart`, each function has its own section, as with -ffunction-sections."""
    import llvmlite.binding as llvm

    def machine():
        target = llvm.Target.from_default_triple()
        return target.create_target_machine(reloc="pic", codemodel="small")

    def checked(address):
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int)(address)
        assert function(1) == math.sin(1) + 0.5

    def with_fitlink():
        loaded = fitlink.jit([code])
        address = loaded.address("f0")
        return lambda: (checked(address), loaded.close())

    def new_engine():
        return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())

    def with_mcjit(engine):
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address("f0")
        return lambda: (checked(address), engine.close())

    def with_ready_mcjit():
        undo = with_mcjit(engines.pop())
        return lambda: (undo(), engines.append(new_engine()))

    def with_orc():
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol("f0").link(session, f"library{next(numbers)}")
        address = library["f0"]
        return lambda: (checked(address), library.close())

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    functions = [FUNCTION.format(number, f".f{number}" * apart) for number in range(count)]
    source = "declare double @sin(double)\n" + "".join(functions)
    code = machine().emit_object(llvm.parse_assembly(source))
    session, numbers, engines = llvm.create_lljit_compiler(), itertools.count(), [new_engine()]
    jobs = {
        "fitlink": with_fitlink,
        "MCJIT": lambda: with_mcjit(new_engine()),
        "MCJIT, without making its engine": with_ready_mcjit,
        "ORC, in one session": with_orc,
    }
    title = f"Functions: {count}; sections of code: {count if apart else 1}; bytes: {len(code)}"
    compare(title, 25 if count == 1 else 1, jobs)


def triton_kernel():
    import triton
    import triton.language as tl
    from triton.backends.amd.compiler import assemble_amdgcn
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def product(a, b, c, size):
        rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
        columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for start in range(0, size, 32):
            inner = start + tl.arange(0, 32)
            left = tl.load(a + rows * size + inner[None, :])
            total += tl.dot(left, tl.load(b + inner[:, None] * size + columns))
        tl.store(c + rows * size + columns, total.to(tl.float16))

    types = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "size": "i32"}
    source = triton.compiler.ASTSource(product, types)
    compiled = triton.compile(source, target=GPUTarget("hip", "gfx942", 64))
    return assemble_amdgcn(compiled.asm["amdgcn"], "gfx942", "")


def link_for_triton():
    from triton._C.libtriton import amd

    def as_triton_does():
        """Its lld takes only files."""
        with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as source:
            Path(source.name).write_bytes(code)
            amd.link_hsaco(source.name, output.name)
            return Path(output.name).read_bytes()

    code = triton_kernel()
    Path("kernel.o").write_bytes(code)
    jobs = {
        "fitlink": lambda: fitlink.link([code], shared=True).image,
        "lld, from bytes to bytes": as_triton_does,
        "lld, from a file to a file": lambda: amd.link_hsaco("kernel.o", "kernel.hsaco"),
    }
    compare(f"Triton's kernel of {len(code)} bytes", 25, jobs)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["load", "triton"]
    with scratch_folder():
        if "load" in chosen:
            load(1)
            load(3000, apart=True)
            load(3000)
        if "triton" in chosen:
            link_for_triton()
