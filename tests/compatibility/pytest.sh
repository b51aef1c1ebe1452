#!/usr/bin/env bash
# pytest.sh PYTHON FOLDER FILE: runs FILE's tests with the package `vaestream` that FOLDER holds.
set -euo pipefail

# Sandboxed tests have the same process ids, so the OpenMP of numpy can take a test that starts
# beside it for a second copy of itself, and abort.
export KMP_DUPLICATE_LIB_OK=TRUE
export PYTHONPATH=$PWD/$2:$PWD/tools/reference
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 \
  --rootdir=tests/compatibility -o faulthandler_timeout=120 --junitxml="$XML_OUTPUT_FILE" "$3"
