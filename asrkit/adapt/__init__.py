"""Adaptation to a speaker: of the model by MLLR, and of the frames by fMLLR."""
