#!/usr/bin/env bash
# Run a recipe, from audio to a table of error rates.
#
#   ./run.sh [--recipe NAME] [options]
#   ./run.sh --recipe custom --train-dir DIR --test-dir DIR --lexicon FILE [options]
#
#   --recipe NAME      demo (the default), an4, arabic-commands, librispeech, librispeech-words, librispeech-an4,
#                      timit or custom
#   --corpus-dir DIR   the corpus's top folder, in place of a download (--an4-dir for librispeech-an4's second)
#   --work-dir DIR     where everything is written (work/NAME)
#   --stage N          redo stage N and what follows
#   --stop-stage N     stop after stage N
#   --systems A,B      build only these, and what they need
#   --folds K          test every speaker once, in K folds
#   --cmn none|utt|spk remove the mean not at all, by utterance (the default) or by speaker
#   --seed N           of all random choices (0)
#   --seeds N          train N times, so that intervals and tests allow for the seed
#   --sweep KEY=A,B    try each value of a setting, such as transforms.mhlda_dim=30,33; may be repeated
#   --front-end MODEL  a pretrained encoder in place of MFCCs, such as facebook/wav2vec2-base-960h
#   --plugin FILE      a Python file of yours that registers transforms or front ends
#   --config FILE      TOML settings; `asrkit settings` lists them
#   --nj N             threads, or a cluster's workers (all cores)
#   --cluster WHERE    local, slurm, sge or a Dask scheduler's address
#   --allow-pipes      run the commands in wav.scp
#   --source WHICH     audio (the default) or features, where a data directory has wav.scp and feats.scp
#   --channel N        of audio that has several, from 0 (the first with speech)
#   --tier NAME        of TextGrids or ELAN files; may be repeated (all that hold speech)
#
#   For custom, also: --dev-dir DIR, --adapt-dir DIR, --lm ARPA, --words FILE, and --letters in place of --lexicon.
#   For librispeech, --lm ARPA scores words in place of phones, with --lexicon FILE or else CMUdict.
#
#   Stages: 0 data, 1 features, 2 base, 3 transforms, 4 their models, 5 adaptation, 6 results, 7 export.
set -euo pipefail
root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
  echo "run.sh: $1" >&2
  exit 2
}

recipe=demo work='' first='' last=7 extras='' needs_encoder=''
corpus_options=() data_options=() options=() shown=(./run.sh)
while (($#)); do
  option=${1%%=*} value=''
  case $option in
    -h | --help) exec sed -n '2,/^set /s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" ;;
    --allow-pipes | --letters) options+=("$1") shown+=("$1") && shift && continue ;;
    --recipe | --work-dir | --stage | --stop-stage | --corpus-dir | --an4-dir | --seed | --systems | --folds | --cmn) ;;
    --source | --channel | --tier | --seeds | --sweep | --front-end | --plugin | --words) ;;
    --config | --nj | --cluster | --train-dir | --test-dir | --dev-dir | --adapt-dir | --lexicon | --lm) ;;
    *) fail "unknown option $1. See ./run.sh --help." ;;
  esac
  if [[ $1 == *=* ]]; then value=${1#*=}; elif (($# > 1)); then value=$2 && shift; fi
  shift
  [[ -n $value ]] || fail "$option needs a value. See ./run.sh --help."
  case $option in
    --recipe) recipe=$value ;;
    --work-dir) work=$value ;;
    --stage) first=$value ;;
    --stop-stage) last=$value ;;
    --seed) corpus_options+=(--seed "$value") options+=(--seed "$value") ;;
    --corpus-dir | --an4-dir) corpus_options+=("$option" "$value") ;;
    --*-dir | --lexicon | --lm | --words) data_options+=("$option" "$value") ;;
    --cluster) extras=cluster options+=(--cluster "$value") ;;
    *) options+=("$option" "$value") ;;
  esac
  # An encoder's name or path has a slash, or else is a folder here.
  case $option in
    --front-end) [[ $value != */* && ! -d $value ]] || needs_encoder=1 ;;
    --sweep) [[ $value != *front_end=*/* ]] || needs_encoder=1 ;;
    --config) ! grep -qsE '^[^#]*front_end[^#]*/' -- "$value" || needs_encoder=1 ;;
  esac
  # Results are for sharing, so they record no folders and no hosts.
  value=$(basename -- "$value")
  [[ $value != *[^[:alnum:]_.,+=-]* ]] || value=$(printf %q "$value")
  [[ $option == --work-dir || $option == --cluster ]] || shown+=("$option" "$value")
done
[[ ${first:-0} == [0-7] && $last == [0-7] ]] || fail "--stage and --stop-stage take 0 to 7."
((${first:-0} <= last)) || fail "--stage $first comes after --stop-stage $last."
[[ -f $root/recipes/$recipe/recipe.sh ]] || fail "no recipe $recipe. Choose from: $(cd "$root/recipes" && echo *)."
[[ -n $work || -w $root || -w $root/work ]] || work=$PWD/work/$recipe
work=${work:-$root/work/$recipe}
config=$root/conf/$recipe.toml
downloads=$root/downloads
[[ -w $root || -d $downloads ]] || downloads=$work/downloads

# shellcheck source=local/environment.sh
source "$root/local/environment.sh"
asrkit() { interruptible "$ASRKIT_PYTHON" -P -m asrkit "$@"; }

# A recipe's `prepare` sets data_options, usually through this function, and may change config.
# Its `finish` has the last word.
prepare_corpus() {
  ((${#data_options[@]} == 0)) || fail "${data_options[0]} goes with --recipe custom."
  local out=$work/corpus name
  interruptible "$ASRKIT_PYTHON" "$root/local/$1" "$out" --download-dir "$downloads" "${@:2}" \
    ${corpus_options[@]+"${corpus_options[@]}"}
  data_options=(--lexicon "$out/lexicon.txt")
  for name in train dev test adapt; do [[ ! -d $out/$name ]] || data_options+=("--$name-dir" "$out/$name"); done
  [[ ! -f $out/lm.arpa ]] || data_options+=(--lm "$out/lm.arpa")
  [[ ! -f $out/words.txt ]] || data_options+=(--words "$out/words.txt")
  [[ ! -f $out/score_map.txt ]] || data_options+=(--score-map "$out/score_map.txt")
}
finish() { :; }
# shellcheck source=/dev/null
source "$root/recipes/$recipe/recipe.sh"

mkdir -p -- "$work"
exec 9<"$work"
asrkit claim ${options[@]+"${options[@]}"} -- "$work" 9
prepare
# One process runs all stages, so that it starts once, and a cluster's workers wait in their queue once.
asrkit stage --lock 9 --recipe "$recipe" --command "${shown[*]}" --config "$config" ${first:+--redo} \
  "${data_options[@]}" ${options[@]+"${options[@]}"} --until "$last" -- "${first:-0}" "$work"
if ((last >= 6)); then
  echo "The report is $work/report.html" >&2
  asrkit table -- "$work"
  finish
fi
