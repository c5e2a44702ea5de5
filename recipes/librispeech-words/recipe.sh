# shellcheck shell=bash
# The Manifold HLDA paper's experiment on open speech: train on sentences, and test long words of new speakers.

prepare() { prepare_corpus prepare_librispeech_words.py; }
