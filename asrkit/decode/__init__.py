"""Grammars, recognition, and what is read from lattices."""
