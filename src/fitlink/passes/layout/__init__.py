"""Giving every section its address, and checking the result."""
