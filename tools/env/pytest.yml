# What the Python package's tests run.
channels: [conda-forge]
dependencies:
  - accelerate=1.13.0
  - ftfy=6.3.1
  - grpcio=1.80.0
  - huggingface_hub=1.32.0
  # MKL would be the largest download.
  - libblas=*=*openblas
  - numpy=2.4.6
  - pillow=12.3.0
  - pip=26.2.1
  - protobuf=6.33.5
  - pytest=9.1.1
  - python=3.11
  - pytorch-cpu=2.10.0
  - setuptools=84.0.0
  - transformers=5.17.0
  # From 0.38 on, diffusers takes Wan's norm in fp32.
  - pip: [diffusers==0.43.0]
