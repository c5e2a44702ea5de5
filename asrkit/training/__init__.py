"""One step for each thing that is learnt from a training set: models, trees, transforms and their refinements."""
