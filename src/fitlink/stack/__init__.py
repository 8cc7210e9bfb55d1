"""The worst-case stack of a finished image, ours or another linker's.

    program, firmware      the image's functions, tables and vectors, and where its stack lies
    provenance             what a link knows that its output does not show
    machines/              bytes to a few operations
    frames/                one function's paths to its summary: frame, calls and their depths
    records                the same from `.stack_sizes`, where there is no decoder
    pointers               where a call through a pointer may go, which these narrow:
      flow/, dataflow/       the addresses that can arrive there
      indexes/               the range of each index
      signatures/            the types that DWARF declares
    facts, graph           summaries to a call graph
    entries, interrupts/   the starts and the handlers, and how they nest
    tasks/                 an RTOS's tasks, and what its kernel adds to their stacks
    limits/                the recursion and the arrays that a flag, a kernel or an SDK limits
    depth, requests        the deepest chain from each entry, or the facts that it needs
    analysis, reuse        the bounds, and what a link reserves from one trial to the next
    report, part           the bounds as text and JSON, and in a link's report
    check, frame_sum       `check_stacks`, the default check of a firmware link
    overrun                the half of that check which decodes
    hints                  what the check needs of `typing`, which is slow to import

Nothing is imported here, because `check` must load quickly.
"""
