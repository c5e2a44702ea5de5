"""asrkit: GMM-HMM speech recognition with discriminant feature transforms."""

__version__ = "0.1.0"
