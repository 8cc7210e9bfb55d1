"""One function at a time: its frame and its calls, from every path through its code."""
