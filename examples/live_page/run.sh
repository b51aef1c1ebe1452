#!/usr/bin/env bash
# run.sh PYTHON [OPTIONS]: starts the live example with the build's server and the demo model.
set -euo pipefail

root=$PWD
python=$(readlink -f "$1")
cd "$BUILD_WORKING_DIRECTORY"
PYTHONPATH=$root/client/python exec "$python" -B "$root/examples/live_page/main.py" \
  --binary "$root/vaestream" --model "$root/tests/demo/model" \
  --latents "$root/tests/demo/latents.npy" "${@:2}"
