"""The smallest `printf` and `scanf` that serve.

A C library formats with one *engine* behind all of `printf`, `fprintf` and the rest, and ships
smaller ones beside it. A *substitution* replaces an engine, or a part of one. It is made only if
the code on both sides is that of a build on which it was tested, and every format that can reach
the engine holds nothing but what it was tested with.
"""
