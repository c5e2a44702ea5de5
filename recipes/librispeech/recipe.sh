# shellcheck shell=bash
# LibriSpeech: phone error rates and the phone-pair study.

prepare() { prepare_corpus prepare_librispeech.py; }
