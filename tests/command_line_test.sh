#!/usr/bin/env bash
# The binary as a user runs it: real processes, signals, exit statuses and third-party clients.
set -euo pipefail

vaestream=$PWD/$1
PATH=$PWD/$(dirname "$2"):$PATH
# ffmpeg's environment holds one, which it depends on.
openssl=$(dirname "$(readlink -f "$2")")/openssl
failing_device=$PWD/$3
model=$PWD/tests/demo/model
saved=$PWD/cli/testdata
cd "$TEST_TMPDIR"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect STATUS TEXT COMMAND...
expect() {
  local wanted=$1 text=$2 status=0
  shift 2
  "$@" >output 2>&1 || status=$?
  [[ $status == "$wanted" ]] || fail "status $status from $*: $(cat output)"
  grep -qF -- "$text" output || fail "no \"$text\" from $*: $(cat output)"
}

# zeros SHAPE VALUES: a float32 .npy file.
zeros() {
  printf "\x93NUMPY\x01\x00\x76\x00%-117s\n" "{'descr': '<f4', 'fortran_order': False, 'shape': ($1), }"
  head -c $((4 * $2)) /dev/zero
}
zeros "1, 16, 3, 4, 6" 1152 >latents.npy
zeros "1, 48, 1, 4, 6" 1152 >wan22.npy
head -c 1000 latents.npy >cut.npy
{ head -c -4 latents.npy && printf '\x00\x00\xc0\x7f'; } >nan.npy

# serve FLAGS...: sets $server and $address.
serve() {
  rm -f ready && mkfifo ready
  "$vaestream" serve --model "$model" --listen 127.0.0.1:0 --operators cpu "$@" >ready &
  server=$!
  read -r _ _ _ address <ready
}
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
serve

expect 0 vaestream.v1.Decoder grpcurl -plaintext "$address" list
expect 0 '"SERVING"' grpcurl -plaintext "$address" grpc.health.v1.Health/Check
expect 0 'atents": 44' grpcurl -plaintext "$address" vaestream.v1.Decoder/ListModels
expect 0 wan2.1 "$vaestream" models --server "$address"
expect 1 "cannot listen" "$vaestream" serve --model "$model" --listen "$address" --operators cpu

remote=("$vaestream" decode --server "$address" --space normalized)
expect 1 truncated "${remote[@]}" cut.npy -o failed.npy
expect 1 "Wan 2.2 TI2V-5B" "${remote[@]}" wan22.npy -o failed.npy
expect 1 "latent 2 holds NaN" "${remote[@]}" nan.npy --chunk 1 -o failed.npy
expect 1 "--space raw" "$vaestream" decode latents.npy --server "$address" -o failed.npy
expect 2 --model "$vaestream" decode latents.npy --space raw -o failed.npy
mkdir cut_model
head -c 100000 "$model/diffusion_pytorch_model.safetensors" >cut_model/diffusion_pytorch_model.safetensors
expect 1 truncated "$vaestream" decode latents.npy --model cut_model --space raw -o failed.npy
[[ -z $(find . -name '*failed*') ]] || fail "a failure left a file behind"

expect 0 "9 frames" "${remote[@]}" latents.npy -o remote.npy
expect 0 "9 frames" "$vaestream" decode latents.npy --model "$model" --operators cpu \
  --space normalized --chunk 2 -o embedded.npy
cmp remote.npy embedded.npy
expect 0 "9 frames" "${remote[@]}" latents.npy -o clip.mp4
probe=(ffprobe -v error -of csv=p=0 -show_entries)
expect 0 48,32,tv,bt709,16/1,9 "${probe[@]}" \
  stream=width,height,color_range,color_space,r_frame_rate,nb_frames clip.mp4
expect 0 "9 frames" "${remote[@]}" latents.npy -o pictures
[[ $(find pictures -name '*.png' | wc -l) == 9 ]] || fail "not 9 pictures"

expect 0 "9 frames" "${remote[@]}" latents.npy --parallel 2 -o cut.mp4
cmp clip.mp4 cut.mp4
expect 0 "9 frames" "${remote[@]}" latents.npy --parallel 9 -o cut_pictures
diff -r pictures cut_pictures
expect 0 "4 frames" "${remote[@]}" latents.npy --from-latent 2 --name model -o last.npy
cmp <(tail -c +129 last.npy) <(tail -c $((4 * 48 * 32 * 3)) remote.npy)
expect 1 "from 0 to 2" "${remote[@]}" latents.npy --from-latent 3 -o failed.npy
expect 1 other "${remote[@]}" latents.npy --name other -o failed.npy
expect 1 "latent 2 holds NaN" "${remote[@]}" nan.npy --parallel 3 -o failed.npy

# However a clip was saved, it gives the frames of the clean file.
raw=("$vaestream" decode --server "$address" --space raw)
expect 0 "9 frames" "${raw[@]}" "$saved/same/clean.npy" -o clean.npy
same() { expect 0 "9 frames" "$@" -o same.npy && cmp clean.npy same.npy; }
for file in "$saved"/same/*; do same "${raw[@]}" "$file"; done
same "$vaestream" decode --server "$address" "$saved/same/comfy.latent"
same "${raw[@]}" "$saved/batch.npy" --item 1
same "${raw[@]}" "$saved/several.pt" --key steps.1
same "${raw[@]}" "$saved/hwtc.npy" --layout hwtc
expect 2 "not an order" "${raw[@]}" latents.npy --layout nchw -o failed.npy
zeros "1, 16, 16, 1, 1" 256 >square.npy
expect 0 "two axes of 16, and --layout btchw" "${raw[@]}" square.npy -o same.npy
zeros "1, 4, 1, 16" 64 >other_family.npy
expect 0 "it is for another model" "${raw[@]}" other_family.npy -o same.npy
zeros "2, 16, 1, 1" 32 >images.npy
expect 0 "--layout bchw and --item" "${raw[@]}" images.npy -o same.npy
expect 1 "which is closed" timeout -s KILL 20 bash -c '"$@" >&-' - "${raw[@]}" latents.npy -o -
expect 1 "No space left" bash -c '"$@" >/dev/full' - "$vaestream" inspect latents.npy
expect 2 "is empty" "$vaestream" decode latents.npy --model "" -o failed.npy

# psnr LEAST FILTER INPUT...: ffmpeg finds the input that close to FILTER of the lossless pictures.
psnr() {
  ffmpeg -nostdin "${@:3}" -framerate 16 -i lossless/frame_%05d.png \
    -lavfi "[1]$2[expected];[0][expected]psnr" -f null - 2>output || fail "$(cat output)"
  (($(grep -oP 'PSNR .* min:\K\d+' output) >= $1)) || fail "$(grep PSNR output) from ${*:3}"
}
clip=("${remote[@]}" "$saved/same/clean.npy")
expect 0 "9 frames" "${clip[@]}" -o lossless/
expect 0 "9 frames" "${clip[@]}" -o clip.y4m
bt709=scale=out_color_matrix=bt709:out_range=tv:out_chroma_loc=left
bt709+=:flags=bilinear+accurate_rnd+full_chroma_inp,format=yuv420p
psnr 48 "$bt709,setparams=colorspace=unknown" -i clip.y4m
"${clip[@]}" --parallel 2 -o - | cmp clip.y4m -
expect 0 "9 frames" "${clip[@]}" --fps 30000/1001 -o ntsc.mp4
expect 0 30000/1001 "${probe[@]}" stream=r_frame_rate ntsc.mp4
expect 2 "not a rate" "${clip[@]}" --fps 0 -o failed.mp4
expect 0 "9 frames" "${clip[@]}" --jpeg --quality 100 -o jpegs/
psnr 40 scale=flags=area+accurate_rnd+full_chroma_inp,format=yuvj420p \
  -framerate 16 -i jpegs/frame_%05d.jpg
expect 0 "9 frames" "${clip[@]}" --jpeg --quality 100 --parallel 3 -o cut_jpegs/
diff -r jpegs cut_jpegs
expect 2 --jpeg "${clip[@]}" --quality 50 -o failed/

# inspect PATTERN... -- ARGUMENTS...
inspect() {
  local text texts=()
  while [[ $1 != -- ]]; do texts+=("$1") && shift; done
  expect 0 "" "$vaestream" inspect "${@:2}"
  for text in "${texts[@]}"; do
    grep -q -- "$text" output || fail "no \"$text\" from inspect $*: $(cat output)"
  done
}
inspect "64, 64, 32, 16" "2.1 M" "$("$vaestream" models --server "$address" | cut -f5)" 64x48 -- \
  "$model" --size 64x48
inspect "64, 64, 32, 16" 1280x720 -- "$model/diffusion_pytorch_model.safetensors"
# The published models' figures. Wan 2.1's convolutions alone take 13.5 TFLOP.
inspect "384, 384, 192, 96" "73.3 M" "1801 MiB of cache" "13.[56] TFLOP" -- synthetic:wan2.1
zeros "1, 2, 16, 60, 104" 199680 >480p.npy
inspect btchw wan2.1 "5 of 832x480" "1801 MiB" -- 480p.npy
zeros "48, 1, 44, 80" 168960 >704p.npy
inspect TI2V-5B "1 of 1280x704" "3067 MiB" -- 704p.npy
inspect "raw, as ComfyUI" safetensors -- "$saved/same/comfy.latent"
inspect "1 not finite" "in latent 2" -- nan.npy
expect 1 --key "$vaestream" inspect "$saved/several.pt"
offline=(env HF_HUB_OFFLINE=1 HF_HUB_CACHE="$PWD/hub" "$vaestream")
expect 1 "No such file" "${offline[@]}" inspect runs/absent.npy
expect 1 HF_HUB_OFFLINE "${offline[@]}" inspect org/name:vae.pth
expect 1 "multiples of 8" "$vaestream" inspect "$model" --size 50x32

expect 0 '"rebuild_steps":' "$vaestream" bench --model "$model" --size 16x16 --latents 2 --json
paced=("$vaestream" bench --model "$model" --size 24x16 --sessions 2 --seconds 0.1)
expect 0 "then refused: 12 frames a second" "${paced[@]}" --realtime 12
expect 0 '"chunks":2,' "${paced[@]}" --realtime 12 --json
expect 1 "real-time session 1 of 2" "${paced[@]}" --realtime 10000
expect 0 '"ms_per_latent":' "$vaestream" bench --model "$model" --size 48x32 --seconds 0.1 --json
expect 0 TFLOP/s "$vaestream" bench --model "$model" --size 48x32 --latents 3 --sessions 3
expect 1 "multiples of 8" "$vaestream" bench --model "$model" --size 50x32
expect 2 WIDTHxHEIGHT "$vaestream" bench --model "$model" --size large

kill -TERM $server
wait $server || fail "SIGTERM gave status $?"
expect 1 "$address" "${remote[@]}" latents.npy -o failed.npy
gone=$address

# A server whose device fails exits, and its client finishes on another.
serve
spare=$address
LD_PRELOAD=$failing_device serve
touch device_lost
expect 0 "sgemm failed" "$vaestream" decode latents.npy --space normalized -o rescued.npy \
  --server "$address,$spare"
cmp remote.npy rescued.npy
status=0
wait $server || status=$?
[[ $status == 1 ]] || fail "a lost device gave status $status"

# certificate NAME [SIGNER]: NAME.pem and NAME.key, for 127.0.0.1. With no signer, an authority.
certificate() {
  local signer=()
  [[ -z ${2:-} ]] || signer=(-CA "$2.pem" -CAkey "$2.key" -addext basicConstraints=CA:FALSE)
  "$openssl" req -quiet -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -subj "/CN=$1" -addext subjectAltName=IP:127.0.0.1 -keyout "$1.key" -out "$1.pem" "${signer[@]}"
}
certificate ca
certificate server ca
certificate client ca
certificate other_ca
certificate stranger other_ca
echo secret >token
echo guess >wrong_token

# refused TEXT FLAGS...: neither command gets anywhere.
refused() {
  expect 1 "$1" "$vaestream" models --server "$address" "${@:2}"
  expect 1 "$1" "$vaestream" decode latents.npy --space raw -o failed.npy \
    --server "$address" "${@:2}"
}

# admitted FLAGS...: both commands work, and pass over a server that has gone.
admitted() {
  expect 0 wan2.1 "$vaestream" models --server "$gone,$address" "$@"
  expect 0 "9 frames" "$vaestream" decode latents.npy --space normalized -o admitted.npy \
    --server "$gone,$address" "$@"
  cmp remote.npy admitted.npy
}

serve --token-file token
admitted --token-file token
refused "needs a token"
refused "token is wrong" --token-file wrong_token
refused "$address" --token-file token --tls-ca ca.pem
refused "cannot read absent" --token-file absent

serve --token-file token --tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem
ours=(--tls-cert client.pem --tls-key client.key)
admitted --tls-ca ca.pem "${ours[@]}" --token-file token
refused "needs a token" --tls-ca ca.pem "${ours[@]}"
refused "token is wrong" --tls-ca ca.pem "${ours[@]}" --token-file wrong_token
refused "$address" --token-file token
refused "$address" --token-file token --tls-ca ca.pem
refused "$address" --token-file token --tls-ca ca.pem --tls-cert stranger.pem --tls-key stranger.key
refused "verify failed" --token-file token --tls-ca other_ca.pem "${ours[@]}"
refused "verify failed" --token-file token --tls "${ours[@]}"
address=localhost:${address##*:} refused "Peer name" --tls-ca ca.pem "${ours[@]}"
expect 2 --tls-key "$vaestream" models --server "$address" --tls-cert client.pem
expect 2 "is empty" "$vaestream" models --server "$address" --tls-ca ""
[[ -z $(find . -name '*failed*' -o -name '.vaestream-*') ]] || fail "a failure left a file behind"
