# What the live example and the tests of vaestream[video] run. It has no torch.
channels: [conda-forge]
dependencies:
  - grpcio=1.80.0
  - libblas=*=*openblas
  - numpy=2.4.6
  - pip=26.2.1
  - protobuf=6.33.5
  - pytest=9.1.1
  - python=3.11
  # As users get them. PyAV's wheel has FFmpeg and x264 in it.
  - pip: [aiohttp==3.14.5, aiortc==1.17.2, av==18.1.1]
