"""Putting the problems that passes note into words. A link with none loads none of this."""
