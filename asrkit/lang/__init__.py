"""Lexicons and grammars."""
