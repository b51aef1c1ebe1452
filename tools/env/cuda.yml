# The CUDA toolkit of releases, and of a host that has a GPU and no toolkit. What CUDA 12 builds
# runs on drivers from 525 on; CUDA 13 needs 580.
channels: [conda-forge]
dependencies:
  - cuda-cudart-static=12.9
  - cuda-nvcc-impl=12.9.86
  # clang-tidy includes one of its headers in every CUDA source.
  - libcurand-dev=10.3.10
  - pip=26.2.1
  - python=3.11
  # Headers and libraries, from the wheels that PyTorch brings too. The cuDNN is the oldest that the
  # server accepts.
  - pip: [nvidia-cublas-cu12==12.9.1.4, nvidia-cudnn-cu12==9.14.0.64]
