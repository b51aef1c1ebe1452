# What vaestream compiles and links against.
channels: [conda-forge]
dependencies:
  - cli11=2.6.2
  - gmock=1.17.0
  - gtest=1.17.0
  - libabseil=20260526.0
  - libcurl=8.23.0
  - libgrpc=1.83.1
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libprotobuf=7.35.1
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - onednn=3.13.4=omp*
  - openssl=3.6.5
  - prometheus-cpp=1.3.0
