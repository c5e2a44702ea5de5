# shellcheck shell=bash disable=SC2034,SC2154
# LibriSpeech: phone error rates and the phone-pair study or, with --lm, word error rates.

prepare() {
  if [[ " ${data_options[*]:-} " != *" --lm "* ]]; then
    prepare_corpus prepare_librispeech.py
    return
  fi
  local given=("${data_options[@]}")
  data_options=()
  prepare_corpus prepare_librispeech.py --halves
  data_options+=("${given[@]}")
  config=$root/conf/librispeech-lm.toml
}
