#!/usr/bin/env bash
# Which toolkit tools/find_cuda chooses, with stand-ins for nvidia-smi and the conda environment.
set -euo pipefail

mkdir "$TEST_TMPDIR/tools"
cp tools/find_cuda "$TEST_TMPDIR/tools"
cd -P "$TEST_TMPDIR"
program() { printf '#!/bin/sh\n%s\n' "$2" | install -D /dev/stdin "$1"; }
file() { for path; do install -D /dev/null "$path"; done; }

program tools/environment "echo $PWD/env"
program env/bin/nvcc 'echo compute_120'
file env/targets/x86_64-linux/{include/cuda.h,lib/libcudart_static.a} \
  env/lib/python3.11/site-packages/nvidia/{cudnn/{include/cudnn.h,lib/libcudnn.so.9},cublas/{include/cublas_v2.h,lib/libcublas.so.12}}
program new/bin/nvcc 'echo compute_120'
program old/bin/nvcc 'echo compute_90'
file {new,old}/include/cudnn.h
program gpu/nvidia-smi 'echo "GPU 0: NVIDIA H100 (UUID: GPU-1)"'
program none/nvidia-smi 'echo "No devices found."; exit 6'

# expect ROOT HOST CUDA_HOME [VAESTREAM_CUDA]
expect() {
  local root
  root=$(PATH=$PWD/$2:$PATH CUDA_HOME=$PWD/$3 VAESTREAM_CUDA=${4:-} tools/find_cuda)
  [[ $root == "${1:+$PWD/$1}" ]] || { echo "FAILED: ${*:2} gave '$root'" >&2 && exit 1; }
}
expect new gpu new
expect new none new
expect "" none missing
expect "" none old
expect "" gpu missing off
expect env/toolkit gpu missing
expect env/toolkit gpu old
expect env/toolkit none new pinned
ls -L env/toolkit/{bin/nvcc,include/{cuda,cudnn,cublas_v2}.h,lib64/lib{cudart_static.a,cudnn.so.9,cublas.so.12}}
