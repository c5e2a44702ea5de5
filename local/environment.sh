# shellcheck shell=bash disable=SC2154
# Sets ASRKIT_PYTHON to a Python that has asrkit. Unless it is set already, or by path.sh, that is the checkout's own
# .venv, which is made on first use and again when pyproject.toml changes. Needs $root; $extras and
# $needs_encoder are optional. Also defines `interruptible`, through which a script runs its long commands.

# Bash puts off a trap until a foreground command ends, but not during `wait`.
interruptible() {
  "$@" <&0 &
  wait "$!"
}

# End the running command, by force if it takes over 1.5 s, and then this script by the same signal.
end_by_signal() {
  local children tick
  trap '' INT TERM
  children=$(jobs -pr)
  # shellcheck disable=SC2086
  {
    kill -TERM $children || true
    for ((tick = 0; tick < 15; tick++)); do
      kill -0 $children || break
      sleep 0.1
    done
    ((tick < 15)) || kill -KILL $children || true
    wait
  } 2>/dev/null
  trap - "$1"
  kill -"$1" $$
}
trap 'end_by_signal INT' INT
trap 'end_by_signal TERM' TERM

# Print the first place for the environment that can be written: the checkout, the user's cache, or a temporary folder.
environment_folder() {
  local name cache=${XDG_CACHE_HOME:-${HOME:-}/.cache}/asrkit temporary=${TMPDIR:-/tmp}/asrkit-$UID
  name=venv-$(cksum <<<"$root" | cut -d' ' -f1)
  if [[ -w $root || -w $root/.venv ]]; then
    echo "$root/.venv"
  elif mkdir -p "$cache" 2>/dev/null && [[ -w $cache ]]; then
    echo "$cache/$name"
  elif (umask 077 && mkdir -p "$temporary") && [[ -O $temporary && ! -L $temporary ]] && chmod 700 "$temporary"; then
    echo "$temporary/$name"
  else
    echo "There is no folder to install asrkit in. Set TMPDIR to one of yours." >&2
    return 1
  fi
}

is_installed() { [[ -f $venv/installed-${extras:-base} && $(<"$venv/installed-${extras:-base}") == "$wanted" ]]; }

install_environment() {
  local python
  for python in python3 python3.13 python3.12 python3.11 python3.14 python3.15 ''; do
    [[ -n $python ]] || { echo "asrkit needs one of Python 3.11 to 3.15, with venv, on the PATH." >&2 && exit 1; }
    ! "$python" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 16))' 2>/dev/null || break
  done
  echo "Installing asrkit and its packages into ${venv#"$root/"}, once. This takes a minute or two." >&2
  "$venv/bin/python" -m pip --version >/dev/null 2>&1 || interruptible "$python" -m venv --clear "$venv"
  install_package
}

install_package() {
  interruptible "$venv/bin/python" -m pip install --quiet --prefer-binary --editable "$root${extras:+[$extras]}" >&2
  printf '%s' "$wanted" | tee "$venv/installed-base" >"$venv/installed-${extras:-base}"
}

# On Linux, torch's usual build brings gigabytes of CUDA. Its CPU build is on an index of its own, which uv knows.
install_cpu_torch() {
  local pip=("$venv/bin/python" -m pip install --quiet --prefer-binary) version=2.13.0
  interruptible "${pip[@]}" "torch==$version+cpu" 2>/dev/null && return
  interruptible "${pip[@]}" uv
  interruptible "$venv/bin/python" -m uv pip install --quiet --torch-backend cpu "torch==$version" && return
  echo "Found no CPU build of torch, so installing the usual one, which takes several gigabytes."
}

install_encoder() {
  local extras=encoder
  ! is_installed || return 0
  echo "Installing torch and transformers for the encoder, once." >&2
  if [[ $OSTYPE == linux* ]] && ! nvidia-smi --list-gpus &>/dev/null; then
    "$venv/bin/python" -m pip show torch &>/dev/null || install_cpu_torch >&2
  fi
  install_package
}

# shellcheck source=/dev/null
[[ ! -f $root/path.sh ]] || source "$root/path.sh"
if [[ -z ${ASRKIT_PYTHON:-} ]]; then
  venv=$root/.venv
  wanted=$root$(<"$root/pyproject.toml")
  is_installed || venv=$(environment_folder)
  is_installed || install_environment
  [[ -z ${needs_encoder:-} ]] || install_encoder
  ASRKIT_PYTHON=$venv/bin/python
fi
