# shellcheck shell=bash
# Sets ASRKIT_PYTHON to a Python that has asrkit. Unless it is set already, or by path.sh, that is the checkout's own
# .venv, which is made on first use and again when pyproject.toml changes. Needs $root; $extras is optional.

# shellcheck source=/dev/null disable=SC2154
[[ ! -f $root/path.sh ]] || source "$root/path.sh"
if [[ -z ${ASRKIT_PYTHON:-} ]]; then
  ASRKIT_PYTHON=$root/.venv/bin/python
  stamp=$root/.venv/installed-${extras:-base}
  wanted=$root$(<"$root/pyproject.toml")
  if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
    for python in python3 python3.13 python3.12 python3.11 ''; do
      [[ -n $python ]] || { echo "asrkit needs Python 3.11, 3.12 or 3.13 on the PATH." >&2 && exit 1; }
      ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null || break
    done
    echo "Installing asrkit and its packages into .venv, once. This takes a minute or two." >&2
    "$ASRKIT_PYTHON" -m pip --version >/dev/null 2>&1 || "$python" -m venv --clear "$root/.venv"
    "$ASRKIT_PYTHON" -m pip install --quiet --editable "$root${extras:+[$extras]}" >&2
    printf '%s' "$wanted" | tee "$root/.venv/installed-base" >"$stamp"
  fi
fi
