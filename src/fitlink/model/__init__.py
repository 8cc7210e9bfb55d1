"""What a link knows: its options, its tables of files, sections and symbols, and its layout."""
