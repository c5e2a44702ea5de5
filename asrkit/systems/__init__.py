"""Systems as values: their names and presets, and how they are built, tuned and tested."""
