"""From audio samples to feature frames."""
