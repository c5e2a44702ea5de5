# shellcheck shell=bash
# Across corpora: train on LibriSpeech, then recognise AN4.

prepare() { prepare_corpus prepare_librispeech_an4.py; }
