"""Filling the tables of sections and symbols from the objects that were chosen."""
