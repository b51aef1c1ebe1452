#!/usr/bin/env bash
# pytest.sh PYTHON FILES...: runs those tests.
set -euo pipefail

export HOME=$TEST_TMPDIR
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 --confcutdir=tests/deploy \
  --basetemp="$TEST_TMPDIR/pytest" --junitxml="$XML_OUTPUT_FILE" "${@:2}"
