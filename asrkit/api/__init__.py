"""asrkit from Python. Training loads apart, in `asrkit.api.training`, so that using a model starts quickly."""

from asrkit.api.models import Example, adapt_models, align, compute_features, train_monophones, transcribe

__all__ = ["Example", "adapt_models", "align", "compute_features", "train_monophones", "transcribe"]
