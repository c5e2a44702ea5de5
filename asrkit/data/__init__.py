"""Corpora on disk: Kaldi data directories, and folders of audio with transcripts."""
