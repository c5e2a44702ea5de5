"""One experiment, from data directories to a report: settings, stages, folds, sweeps and results."""
