"""Acoustic models, the shards of speech that they learn from, and the one training loop."""
