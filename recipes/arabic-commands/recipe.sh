# shellcheck shell=bash
# Arabic Speech Commands: 40 isolated words, with enrolment rounds.

prepare() { prepare_corpus prepare_arabic_commands.py; }
