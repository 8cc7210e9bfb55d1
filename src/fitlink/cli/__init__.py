"""The command line: arguments, printing and exit status."""
