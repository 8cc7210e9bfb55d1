"""What each kernel takes, as its compiler recorded in a cubin or an AMD code object."""

from fitlink.containers.kernels.kernel import Kernel, Kernels
from fitlink.containers.kernels.reading import read_kernels

__all__ = ["Kernel", "Kernels", "read_kernels"]
