#!/usr/bin/env bash
# A bf16 tensor that a real Wan 2.1 pipeline saved from a GPU decodes as it is.
set -euo pipefail

recorded=$VAESTREAM_CONFORMANCE/../latents/wan21_recorded.pth
./vaestream decode "$recorded" --space normalized --model "$VAESTREAM_CONFORMANCE/wan21_diffusers" \
  -o "$TEST_TMPDIR/clip.y4m"
"$1" -v error -count_frames -show_entries stream=width,height,nb_read_frames -of csv=p=0 \
  "$TEST_TMPDIR/clip.y4m" | grep -x 512,320,61
# The figures are torch's.
./vaestream inspect "$recorded" | grep -F "mean 0.028, deviation 0.942, from -3.297 to 3.234"
