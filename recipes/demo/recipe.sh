# shellcheck shell=bash
# Synthetic speech, made on the spot, to show both papers' experiments in under a minute.

prepare() { prepare_corpus prepare_demo.py; }

finish() {
  echo
  echo "This speech is synthetic, so these figures say nothing of real speech. For that, run: ./run.sh --recipe an4"
}
