"""Linking objects straight into this process's memory, for `fitlink.jit`.

The objects get an ordinary static link, at the address of pages that have just been mapped. What
they need from outside is defined first, as absolute symbols. So nothing is left for a dynamic
linker to do, and code of every model works, position-independent or not.
"""
