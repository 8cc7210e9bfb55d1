"""Which input sections are kept, in which output section, and in what order."""
