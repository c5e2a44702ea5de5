"""HMM graphs, the search through them, and what a path means."""
