#!/usr/bin/env bash
# The release, unpacked elsewhere, serves the demo with nothing of the build's.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

place=$(readlink -f "$(mktemp -d)")
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$place"' EXIT
tar -C "$place" -xzf "$1"
cp -rL --no-preserve=mode tests/demo "$place"
./vaestream decode tests/demo/latents.npy --model tests/demo/model --operators cpu \
  --space normalized -o "$place/expected.npy"
libs=$(ldd vaestream | awk '$1 ~ /^libgrpc\.so/ { sub("/lib/[^/]*$", "", $3); print $3 }')
[[ -d $libs/conda-meta ]] || fail "cannot tell where the build's environments are"
built=$PWD/vaestream
cd "$place"
mv vaestream "moved elsewhere"
bundle="$place/moved elsewhere"
grep -q "Apache License" "$bundle/LICENSE" || fail "no LICENSE"
! compgen -G "$bundle/lib/libicu*" || fail "it carries ICU"
for package in libgrpc libjpeg-turbo onednn cli11; do
  entry=$(grep "^$package " "$bundle/licences/INDEX") || fail "the index lacks $package"
  [[ $entry == *"(text missing)" || -d $bundle/licences/$package ]] || fail "no terms of $package"
done

# Where the kernel allows it, the environments and the toolkit are covered by empty folders. The
# check of the mapped files below holds either way.
alone=(env -i PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES=)
if unshare --map-root-user --mount mount -t tmpfs none "$libs" 2>/dev/null; then
  alone+=(unshare --map-root-user --mount sh -ec
    'for hidden in "$1" "$2"; do [ -z "$hidden" ] || mount -t tmpfs none "$hidden"; done
     shift 2; exec "$@"' sh "$CUDA_ROOT" "$(dirname "$libs")")
  ! "${alone[@]}" "$built" --version 2>/dev/null || fail "the libraries are in reach"
  echo "The build's environments and toolkit are hidden."
fi

"${alone[@]}" "$bundle/vaestream" --version | tee version
for line in 'vaestream ([0-9a-f]{40}(-dirty)?|unknown)' {gRPC,protobuf,OpenSSL,oneDNN}' [0-9.]{5,}' \
  'CUDA ([0-9.]{4,}|not built)'; do
  grep -qxE "$line" version || fail "--version lacks $line"
done

mkfifo ready
"${alone[@]}" "$bundle/vaestream" serve --model demo/model --listen 127.0.0.1:0 >ready 2>log &
server=$!
read -r _ _ _ address <ready || fail "it did not start: $(cat log)"
grep -E "Trying the cpu operators: .+" log || fail "it did not say why it is on the CPU: $(cat log)"
"${alone[@]}" "$bundle/vaestream" decode demo/latents.npy --server "$address" --space normalized \
  -o frames.npy
cmp expected.npy frames.npy

# The host supplies glibc and, if it has one, the driver.
grep -o '/.*' "/proc/$server/maps" | sort -u >mapped
grep -qF "$bundle/lib/libgrpc.so" mapped || fail "gRPC is not the bundle's"
host='/(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|cuda|nvidia-[a-z-]+))\.so|^/dev/'
! grep -vF "$place/" mapped | grep -vE "$host" || fail "it uses the files above"
kill -TERM $server
wait $server || fail "SIGTERM gave status $?"
