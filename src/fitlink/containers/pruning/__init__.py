"""Cutting GPU libraries down to the code that some GPUs would load.

`gpus` chooses entries, `shrinking` rebuilds a container from them, and `sections` closes up the
containers of a section. `references` finds what must follow them, and `gaps` takes the room that
they left out of the file. `hosts` does that for an ELF file or an archive, and `jobs` for a
wheel or a folder. Only `jobs` writes: the rest plan the result, as a list of `pieces`.
"""
