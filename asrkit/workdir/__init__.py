"""The work folder: steps that are redone exactly when their inputs change, and that a crash cannot leave half done."""
