#!/usr/bin/env bash
# pytest.sh PYTHON ARGUMENTS...: runs those tests on the checkout's Python package.
set -euo pipefail

# As in tests/resume/pytest.sh.
export KMP_DUPLICATE_LIB_OK=TRUE
python=$(readlink -f "$1")
export PYTHONPATH=$PWD/client/python PATH=$PATH:${python%/*}
exec "$python" -B -m pytest -p no:cacheprovider --durations=5 --confcutdir=tests/node \
  --basetemp="$TEST_TMPDIR/pytest" --junitxml="$XML_OUTPUT_FILE" "${@:2}"
