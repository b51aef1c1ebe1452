#!/usr/bin/env bash
# pytest.sh PYTHON FILES...: runs those tests in a copy of the checkout that holds what they need.
set -euo pipefail

python=$(readlink -f "$1")
cp -rL --no-preserve=mode external/checkout "$TEST_TMPDIR/checkout"
cp -rL --no-preserve=mode client proto "$TEST_TMPDIR/checkout"
export VAESTREAM_BINARY=$PWD/vaestream HOME=$TEST_TMPDIR
cd "$TEST_TMPDIR/checkout/client/python/tests"
exec "$python" -B -m pytest -p no:cacheprovider --durations=5 --basetemp="$TEST_TMPDIR/pytest" \
  --junitxml="$XML_OUTPUT_FILE" "${@:2}"
