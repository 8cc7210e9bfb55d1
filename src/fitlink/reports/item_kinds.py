"""What a run of bytes in a report can be. The kinds are declared in item_kinds.pxd."""
