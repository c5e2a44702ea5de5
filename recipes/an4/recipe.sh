# shellcheck shell=bash
# CMU AN4: spelled words, numbers and commands.

prepare() { prepare_corpus prepare_an4.py; }
