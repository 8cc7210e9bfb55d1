"""The passes that look inside debug information. Other passes treat it as bytes to relocate.

indexes       what the driver calls to make the two indexes
dwarf64_last  keeps 32-bit DWARF within the first 4 GiB of each section
output_dwarf  the output's debug sections, read before they are written
names         finds the rows that have the same name, for both indexes
entry_names   the names of a unit that has no table of them
gdb_index     --gdb-index
debug_names   --debug-names
"""
