"""Steps join algorithms to files and jobs."""
