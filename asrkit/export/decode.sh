#!/usr/bin/env bash
# Recognise a data directory with the model beside this script. Only Kaldi's programs need be on PATH.
set -euo pipefail
export LC_ALL=C

cmn=@CMN@     # Whose mean the model expects removed: utt, spk or none.
fmllr=@FMLLR@ # What gets a transform of its own: utt, spk or none.

usage() {
  cat <<END
Usage: $0 [options] DATA OUT

Reads the data directory DATA and writes into OUT, which must be new or empty:
  data/     a copy with features, and with speakers as this model needs them for Kaldi's stock scripts
  hyp.txt   the words recognised
  wer       the error rate, if DATA has a text file

Options:
  --features-only   Stop once OUT/data is ready.
  --use-tables      Adapt with this folder's mllr.ark or fmllr.ark, which hold the recipe's test speakers.
  --allow-pipes     Run the commands that wav.scp or feats.scp holds.

Example: $0 data/test decoded
END
}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
fail() {
  say "$@"
  exit 1
}

features_only=false use_tables=false allow_pipes=false paths=()
for argument; do
  case $argument in
    --features-only) features_only=true ;;
    --use-tables) use_tables=true ;;
    --allow-pipes) allow_pipes=true ;;
    -h | --help) usage && exit ;;
    -*) fail "there is no option $argument. See --help." ;;
    *) paths+=("$argument") ;;
  esac
done
[ ${#paths[@]} -eq 2 ] || { usage >&2 && exit 1; }

absolute() { (CDPATH='' cd -- "$1" && pwd); }
model=$(absolute "$(dirname -- "$0")") given=${paths[0]} out=${paths[1]}
lang=$model/lang
if [ -f "$model/mfcc.conf" ]; then
  input=wav.scp advice="Kaldi reads only 16-bit WAV audio, at or above the model's sample rate."
else
  input=feats.scp advice="Kaldi cannot compute this model's features: give those of the front end it was trained on."
fi
for program in compute-mfcc-feats gmm-decode-faster fstconvert; do
  command -v $program >/dev/null || fail "$program is not on PATH. Add Kaldi's and OpenFst's programs to it."
done
[ -f "$given/$input" ] || fail "$given has no $input, which this model needs. $advice"
[ ! -e "$out" ] || [ -z "$(ls -A -- "$out")" ] || fail "$out already holds something. Name a new or empty folder."
if $use_tables && [ ! -f "$model/mllr.ark" ] && [ ! -f "$model/fmllr.ark" ]; then
  fail "$model has no mllr.ark or fmllr.ark. Leave out --use-tables."
fi

# One of the user's tables, sorted, without a byte-order mark, carriage returns or blank lines.
clean() {
  awk 'NR == 1 { sub(/^\357\273\277/, "") } { sub(/^[ \t]+/, ""); sub(/[ \t\r]+$/, "") } NF' <"$given/$1" | sort -k1,1
}
if ! $allow_pipes && clean $input | grep -E '\|(\[[0-9:,]*\])?$' >/dev/null; then
  fail "$given/$input holds commands. If you trust them, pass --allow-pipes."
fi

mkdir -p -- "$out"
given=$(absolute "$given") out=$(absolute "$out")
data=$out/data log=$out/log
[[ $out != *,* ]] || fail "Kaldi cannot write tables under $out. Name a folder with no comma in its path."
mkdir "$data"

# Kaldi's messages go to the log, which is quoted if a program fails.
exec 3>&2 2>"$log"
say() { printf '%s: %s\n' "${0##*/}" "$*" >&3; }
report() {
  grep -E '^(ERROR|WARNING)' "$log" | tail -n 4 >&3 || true
  say "a program failed; see $log. $advice"
}
trap '[ $? -eq 0 ] || report' EXIT

# The lines of the second table whose keys are in the first.
among() { awk 'FILENAME == ARGV[1] { keep[$1]; next } $1 in keep' "$1" "$2"; }
invert() { sort -k2,2 -k1,1 "$1" | awk '$2 "" != last { printf "%s%s", (NR > 1 ? "\n" : ""), $2; last = $2 "" }
  { printf " %s", $1 } END { print "" }'; }

# A relative path is looked for here, then in the data directory, then in its parent.
locate() {
  local key path base
  while read -r key path; do
    for base in "$PWD" "$given" "${given%/*}"; do
      if [[ $path != /* && -f $base/${path%:[0-9]*} ]]; then path=$base/$path; fi
    done
    printf '%s %s\n' "$key" "$path"
  done
}

prepare_data() {
  local utterances=$data/$input features=ark,scp:$data/feats.ark,$out/all.scp
  clean $input | locate >"$data/$input"
  if [ $input = feats.scp ]; then
    copy-feats "scp:$data/feats.scp" "$features"
  elif [ -f "$given/segments" ]; then
    utterances=$data/segments
    clean segments >"$utterances"
    extract-segments --min-segment-length=0 "scp:$data/wav.scp" "$utterances" ark:- |
      compute-mfcc-feats --config="$model/mfcc.conf" ark:- "$features"
  else
    compute-mfcc-feats --config="$model/mfcc.conf" "scp:$data/wav.scp" "$features"
  fi
  local listed kept
  listed=$(wc -l <"$utterances")
  feat-to-len "scp:$out/all.scp" ark,t:- | awk '$2 > 0' >"$data/utt2num_frames"
  among "$data/utt2num_frames" "$out/all.scp" >"$data/feats.scp"
  rm "$out/all.scp"
  kept=$(wc -l <"$data/feats.scp")
  ((kept == listed)) || say "$((listed - kept)) utterances gave no frames, and count as deletions; see $log."

  # An utterance with no speaker is its own.
  if [[ ! -f $given/utt2spk && ($cmn == spk || $fmllr == spk) ]]; then
    say "$given has no utt2spk, so each utterance is its own speaker. This model does better with the real ones."
  fi
  if [ -f "$given/utt2spk" ]; then clean utt2spk; fi |
    awk 'FILENAME != ARGV[2] { of[$1] = $2; next } { print $1, ($1 in of ? of[$1] : $1) }' - "$data/feats.scp" \
      >"$out/utt2spk"
  if [ $cmn = utt ]; then awk '{ print $1, $1 }' "$out/utt2spk"; else cat "$out/utt2spk"; fi >"$data/utt2spk"
  invert "$data/utt2spk" >"$data/spk2utt"
  compute-cmvn-stats --spk2utt="ark:$data/spk2utt" "scp:$data/feats.scp" "ark,scp:$data/cmvn.ark,$data/cmvn.scp"
  if [ -f "$given/text" ]; then clean text >"$data/text"; fi
}

# The steps of utils/mkgraph.sh, with its default scales.
make_graph() {
  local graph=$out/graph width centre
  mkdir "$graph"
  read -r _ width centre _ <"$model/tree"
  fsttablecompose "$lang/L_disambig.fst" "$lang/G.fst" | fstdeterminizestar --use-log=true | fstminimizeencoded |
    fstpushspecial | fstcomposecontext --context-size="$width" --central-position="$centre" \
    --read-disambig-syms="$lang/phones/disambig.int" "$graph/ilabels" | fstarcsort --sort_type=ilabel >"$graph/CLG.fst"
  make-h-transducer --disambig-syms-out="$graph/disambig_tid.int" --transition-scale=1.0 "$graph/ilabels" \
    "$model/tree" "$model/final.mdl" >"$graph/Ha.fst"
  fsttablecompose "$graph/Ha.fst" "$graph/CLG.fst" | fstdeterminizestar --use-log=true |
    fstrmsymbols "$graph/disambig_tid.int" | fstrmepslocal | fstminimizeencoded |
    add-self-loops --self-loop-scale=0.1 --reorder=true "$model/final.mdl" |
    fstconvert --fst_type=const >"$graph/HCLG.fst"
  rm "$graph/CLG.fst" "$graph/Ha.fst"
}

# The model's frames for the utterances of an scp file.
frames() {
  local cmvn_opts splice_opts
  read -ra cmvn_opts <"$model/cmvn_opts"
  read -ra splice_opts <"$model/splice_opts"
  apply-cmvn "${cmvn_opts[@]}" --utt2spk="ark:$data/utt2spk" "scp:$data/cmvn.scp" "scp:$1" ark:- |
    splice-feats "${splice_opts[@]}" ark:- ark:- | transform-feats "$model/final.mat" ark:- ark:-
}

# Frames in, word ids out. A second argument says where alignments go.
search() {
  gmm-decode-faster --acoustic-scale="$acwt" --beam="$beam" --max-active="$max_active" --allow-partial=true \
    "$1" "$out/graph/HCLG.fst" ark:- ark,t:- "${@:2}"
}

decode_with_mllr() {
  local speaker utterances entry
  invert "$out/utt2spk" | while read -r speaker utterances; do
    entry=$(speaker=$speaker awk '$1 "" == ENVIRON["speaker"] "" { print $2 }' "$model/mllr.scp")
    if [ -n "$entry" ]; then
      gmm-transform-means "$model/$entry" "$model/final.mdl" "$out/speaker.mdl"
    else
      say "mllr.ark has no entry for $speaker, who is decoded unadapted."
      cp "$model/final.mdl" "$out/speaker.mdl"
    fi
    tr ' ' '\n' <<<"$utterances" | among - "$data/feats.scp" >"$out/speaker.scp"
    frames "$out/speaker.scp" | search "$out/speaker.mdl"
    rm -f "$out/speaker.mdl" "$out/speaker.scp"
  done
}

decode_with_fmllr() {
  local table=$model/fmllr.ark owners=$out/utt2transform
  if [ $fmllr = utt ]; then awk '{ print $1, $1 }' "$out/utt2spk"; else cat "$out/utt2spk"; fi >"$owners"
  frames "$data/feats.scp" >"$out/frames.ark"
  if ! $use_tables; then
    table=$out/fmllr.ark
    local estimate=(gmm-est-fmllr-gpost --fmllr-update-type="$fmllr_update_type" "$model/final.mdl")
    if [[ $fmllr == utt && -f $model/fmllr.basis ]]; then
      estimate=(gmm-est-basis-fmllr-gpost --fmllr-min-count=10 "$model/final.mdl" "$model/fmllr.basis")
    fi
    search "$model/final.alimdl" "ark:$out/first-pass.ali" <"$out/frames.ark" >/dev/null
    ali-to-post "ark:$out/first-pass.ali" ark:- |
      weight-silence-post 0.01 "$(<"$lang/phones/silence.csl")" "$model/final.alimdl" ark:- ark:- |
      gmm-post-to-gpost "$model/final.alimdl" "ark:$out/frames.ark" ark:- ark:- |
      "${estimate[0]}" --spk2utt=ark:<(invert "$owners") "${estimate[@]:1}" "ark:$out/frames.ark" ark:- "ark:$table"
  fi
  transform-feats --utt2spk="ark:$owners" "ark:$table" "ark:$out/frames.ark" ark:- | search "$model/final.mdl"
  rm "$out/frames.ark"
}

prepare_data
if $features_only; then exit; fi
acwt='' beam='' max_active='' fmllr_update_type=''
# shellcheck source=/dev/null
. "$model/decode.config"
make_graph
if [ $fmllr != none ]; then
  decode_with_fmllr
elif $use_tables; then
  decode_with_mllr
else
  [ ! -f "$model/mllr.ark" ] || say "decoding unadapted. Pass --use-tables to adapt to the speakers of mllr.ark."
  frames "$data/feats.scp" | search "$model/final.mdl"
fi >"$out/hyp.int"
awk 'FILENAME == ARGV[1] { word[$2] = $1; next } { for (n = 2; n <= NF; n++) $n = word[$n]; $1 = $1; print }' \
  "$lang/words.txt" "$out/hyp.int" | sort -k1,1 >"$out/hyp.txt"

# Kaldi passes over an utterance that has no transform, and still exits with 0.
lost=$(($(wc -l <"$data/feats.scp") - $(wc -l <"$out/hyp.txt")))
((lost == 0)) || say "$lost utterances were not decoded, and count as deletions; see $log."
if [ -f "$data/text" ]; then
  compute-wer --text --mode=all "ark:$data/text" "ark:$out/hyp.txt" | tee "$out/wer"
fi
