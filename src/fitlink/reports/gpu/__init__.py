"""The parts of a report that are about GPU kernels."""
