"""Writing a model as a Kaldi experiment folder. `asrkit.export.folder.export_model` does it all."""
