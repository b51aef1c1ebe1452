#!/usr/bin/env bash
# pytest.sh PYTHON FOLDER FILE: runs FILE's tests with the package `vaestream` that FOLDER holds.
set -euo pipefail

export PYTHONPATH=$PWD/$2:$PWD/tools/reference
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 \
  --rootdir=tests/compatibility -o faulthandler_timeout=120 --junitxml="$XML_OUTPUT_FILE" "$3"
