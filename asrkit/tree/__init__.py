"""Phonetic decision trees, which tie the HMM states of phones in context."""
