"""Pronunciations for words that a lexicon lacks. Start from `asrkit.g2p.pronounce.pronounce_words`."""
