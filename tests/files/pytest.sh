#!/usr/bin/env bash
# pytest.sh PYTHON FFMPEG [ARGUMENTS...]: runs this folder's tests.
set -euo pipefail

# As in tests/compatibility/pytest.sh.
export KMP_DUPLICATE_LIB_OK=TRUE
export PYTHONPATH=$PWD/tools/reference PATH=$PWD/$(dirname "$2"):$PATH HOME=$TEST_TMPDIR
exec "$(readlink -f "$1")" -B -m pytest -p no:cacheprovider --durations=5 --confcutdir=tests/files \
  --basetemp="$TEST_TMPDIR/pytest" --junitxml="$XML_OUTPUT_FILE" tests/files "${@:3}"
