"""The worst-case stack of a finished image, ours or another linker's.

    machines/              bytes to a few operations
    frames/                one function's paths to its summary: frame, calls and their depths
    records                the same from `.stack_sizes`, where there is no decoder
    program, pointers      the image's functions, and where a call through a pointer may go
    facts, graph           summaries to a call graph
    depth, entries         the deepest chain from each entry
    interrupts/            the handlers, with each function that is left over, and how they nest
    tasks/                 an RTOS's tasks, and what its kernel adds to their stacks
    provenance             what a link knows that its output does not show
    analysis, report       the bounds, and what a link reserves
    check, overrun         `check_stacks`, the default check of a firmware link
    hints                  what the check needs of `typing`, which is slow to import

Nothing is imported here, because `check` must load quickly.
"""
