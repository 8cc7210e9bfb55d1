"""ELF's numbers, under the names that the System V gABI gives them.

They are declared in constants.pxd, which makes each one a C constant for compiled modules and an
attribute of this module for plain Python. A processor's own numbers are in `targets`.
"""
