# shellcheck shell=bash disable=SC2154
# Your own data directories, named by --train-dir and --test-dir.

prepare() {
  [[ " ${corpus_options[*]:-} " != *" --corpus-dir "* ]] || fail "custom takes --train-dir and --test-dir, not --corpus-dir."
  [[ " ${data_options[*]:-} " == *" --train-dir "* && " ${data_options[*]} " == *" --test-dir "* ]] ||
    fail "custom needs --train-dir DIR, --test-dir DIR and --lexicon FILE (or --letters)."
}
