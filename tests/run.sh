#!/usr/bin/env bash
# Run the tests in the checkout's own environment, which is made on first use. Arguments go to pytest.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
extras='test'
# shellcheck source=local/environment.sh
source "$root/local/environment.sh"
cd "$root"
OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 exec "$ASRKIT_PYTHON" -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile "$@"
