# What builds the bundle and the wheels, and checks the workflow that releases them.
channels: [conda-forge]
dependencies:
  - actionlint=1.7.12
  - patchelf=0.17.2
  - pip=26.2.1
  - python=3.11
  - setuptools=84.0.0
