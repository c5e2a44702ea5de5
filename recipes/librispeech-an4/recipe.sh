# shellcheck shell=bash
# The Manifold HLDA paper's protocol: train on sentences, then recognise another corpus.

prepare() { prepare_corpus prepare_librispeech_an4.py; }
