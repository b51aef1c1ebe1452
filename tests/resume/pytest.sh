#!/usr/bin/env bash
# pytest.sh PYTHON FILES...: runs those tests on the checkout's Python package.
set -euo pipefail

# Sandboxed tests have the same process ids, so the OpenMP of numpy can take a test that starts
# beside it for a second copy of itself, and abort.
export KMP_DUPLICATE_LIB_OK=TRUE
export PYTHONPATH=$PWD/client/python:$PWD/client/python/tests
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 --rootdir=tests/resume \
  -o faulthandler_timeout=120 --junitxml="$XML_OUTPUT_FILE" "${@:2}"
