#!/usr/bin/env bash
# Runs every shell example of docs/command-line.md, and the README's that read latents, on a tiny
# clip and the demo model. Then checks the links of every page.
set -euo pipefail

media=$(dirname "$(readlink -f "$1")")
root=$PWD
cd "$TEST_TMPDIR"
mkdir bin
ln -s "$root/vaestream" "$media/ffmpeg" "$media/ffplay" bin
export PATH=$PWD/bin:$PATH SDL_VIDEODRIVER=dummy SDL_AUDIODRIVER=dummy HF_HUB_OFFLINE=1

# The files that the examples name.
saved=$root/cli/testdata
cp "$saved/same/clean.npy" latents.npy
cp "$saved/same/comfy.latent" ComfyUI_00001_.latent
cp "$saved/several.pt" run.pt
cp "$saved/batch.npy" .
mkdir cache
cp latents.npy ComfyUI_00001_.latent cache
mkdir Wan2.1-T2V-1.3B-Diffusers
ln -s "$root/tests/demo/model" Wan2.1-T2V-1.3B-Diffusers/vae
mkdir -p tests/demo
ln -s "$root/tests/demo/model" "$PWD/latents.npy" tests/demo

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
mkfifo ready
vaestream serve --model Wan2.1-T2V-1.3B-Diffusers --listen 127.0.0.1:0 >ready 2>log &
read -r _ _ _ address <ready

# Every host becomes that server, and the benchmarks become small and short.
sed -n '/^```sh$/,/^```$/ { /^```/!p }' "$root/docs/command-line.md" | sed -E "
  s/[a-z0-9.-]+:50051/$address/g
  /^vaestream bench/ {
    s/synthetic:wan2\.[12]/Wan2.1-T2V-1.3B-Diffusers/
    s/--size [0-9x]+/--size 16x16/
    s/--sessions [0-9]+/--sessions 1/
    s/--seconds [0-9]+/--seconds 0.1/
  }" >examples.sh
bash -euxo pipefail examples.sh
grep '^bazel-bin/vaestream .*latents.npy' "$root/README.md" | sed 's,^bazel-bin/,,' | bash -euxo pipefail

for output in demo.mp4 clip.mp4 clip.npy comfy.mp4 frames/frame_00008.jpg master.mov still.png \
  previews/latents.mp4 takes/batch.1.mov; do
  [[ -s $output ]] || { echo "FAILED: no example wrote $output" >&2 && exit 1; }
done

# A page may link to any file, so links are followed in the checkout that the pages come from.
"$root/tests/check_links.sh" "$(dirname "$(readlink -f "$root/README.md")")"
