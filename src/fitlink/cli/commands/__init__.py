"""One module for each subcommand of `fitlink`, named after it.

A module's docstring is its help. It defines `configure(parser)`, which adds its arguments, and
`run(arguments)`, which returns the exit status.
"""
