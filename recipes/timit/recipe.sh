# shellcheck shell=bash
# TIMIT, for those who own it: phone error rates and the phone-pair study.

prepare() { prepare_corpus prepare_timit.py; }
