"""GNU ld's script language: reading it, evaluating it, and the layout that stands in for it."""
