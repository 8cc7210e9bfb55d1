"""What holds at each point of one function: its live registers, its known numbers, and the
definitions that reach the slots of its frame. `flow` uses these to follow addresses."""
