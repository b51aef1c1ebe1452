#!/usr/bin/env bash
# tutorial_test.sh FFMPEG PYTHON: runs the shell blocks of docs/tutorial.md as they are written, and
# looks for each line of its text blocks in what they print. There, "..." stands for anything.
set -euo pipefail

media=$(dirname "$(dirname "$(readlink -f "$1")")")
python=$(readlink -f "$2")
root=$PWD
blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/ { /^\`\`\`/!p }" "$root/docs/tutorial.md"; }

# A clone in which the build and its downloads are already done.
clone=$TEST_TMPDIR/clone
mkdir -p "$clone"/{bazel-bin,client,tests,tools}
cp -L --no-preserve=mode LICENSE pyproject.toml requirements.txt "$clone"
cp -rL --no-preserve=mode client/python "$clone/client"
cd "$clone"
ln -s "$root/tests/demo" tests
ln -s "$root/vaestream" bazel-bin
printf '#!/bin/sh\n[ "$*" = "build //:vaestream" ]\n' >tools/bazel
printf '#!/bin/sh\n[ "$*" = media ] && echo "%s"\n' "$media" >tools/environment
chmod +x tools/*

# pip finds the package's dependencies installed, and so needs no network. 0 turns isolation off.
PYTHONPATH=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
PATH=$(dirname "$python"):$PATH
export PYTHONPATH PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0
export HOME=$TEST_TMPDIR CUDA_VISIBLE_DEVICES=

{
  # shellcheck disable=SC2016
  echo 'trap "kill \$(jobs -p) 2>/dev/null || true" EXIT'
  blocks sh
} >tutorial.sh
if ! timeout 280 bash -euo pipefail tutorial.sh 2>&1 | tee output; then
  tail -n 20 build/tutorial/*.log
  echo "FAILED: a command of the tutorial failed, or ran out of time" >&2 && exit 1
fi

while IFS= read -r line; do
  pattern=$(sed 's/[][\.*^$]/\\&/g; s/\\\.\\\.\\\./.*/g' <<<"$line")
  grep -qx -- "$pattern" output || { echo "FAILED: nothing printed '$line'" >&2 && exit 1; }
done < <(blocks text)
