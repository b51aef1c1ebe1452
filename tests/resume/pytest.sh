#!/usr/bin/env bash
# pytest.sh PYTHON FILES...: runs those tests on the checkout's Python package.
set -euo pipefail

export PYTHONPATH=$PWD/client/python:$PWD/client/python/tests
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 --rootdir=tests/resume \
  -o faulthandler_timeout=120 --junitxml="$XML_OUTPUT_FILE" "${@:2}"
