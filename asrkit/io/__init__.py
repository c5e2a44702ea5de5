"""Files, audio and Kaldi archives."""
