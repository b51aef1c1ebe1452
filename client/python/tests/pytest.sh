#!/usr/bin/env bash
# pytest.sh PYTHON FILES...: runs those tests in a copy of the checkout that holds what they need.
set -euo pipefail

python=$(readlink -f "$1")
mkdir "$TEST_TMPDIR/checkout"
cp -rL --no-preserve=mode LICENSE ./*.{py,toml,txt} client deploy docs examples proto tests tools \
  "$TEST_TMPDIR/checkout"
# Sandboxed tests have the same process ids, so the OpenMP of numpy can take a test that starts
# beside it for a second copy of itself, and abort.
export KMP_DUPLICATE_LIB_OK=TRUE
PATH=$PATH:$(dirname "$(readlink -f "$FFMPEG")")
export VAESTREAM_BINARY=$PWD/vaestream HOME=$TEST_TMPDIR
cd "$TEST_TMPDIR/checkout/client/python/tests"
exec "$python" -B -m pytest -p no:cacheprovider --durations=5 --basetemp="$TEST_TMPDIR/pytest" \
  --junitxml="$XML_OUTPUT_FILE" "${@:2}"
