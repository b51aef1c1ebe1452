# From the top of a checkout:
#
#   tools/bazel build //deploy:bundle && install -D -m 644 -t build bazel-bin/deploy/vaestream.tar.gz
#   docker build -f deploy/Dockerfile -t vaestream .
#
# The server needs cuDNN 9.14 or later and cuBLAS 12 or 13. The 13.0.1 images have only cuDNN 9.13.
ARG BASE=nvidia/cuda:13.0.2-cudnn-runtime-ubuntu24.04
FROM ${BASE}

ADD build/vaestream.tar.gz /opt/
COPY tests/demo/model /opt/vaestream/demo-model
# An older cuDNN would show only on a GPU node, as a server that runs on the CPU. --version names
# cuBLAS only if it can use both libraries.
RUN chmod -R a+rX /opt/vaestream/demo-model \
    && /opt/vaestream/vaestream --version | grep -E '^cuBLAS [0-9]'

# The server writes no file. The driver would, to keep the kernels that it compiles.
ENV CUDA_CACHE_DISABLE=1
USER 65532:65532
EXPOSE 50051 50052 9090
ENTRYPOINT ["/opt/vaestream/vaestream"]
CMD ["serve", "--model", "/opt/vaestream/demo-model", "--listen", "0.0.0.0:50051", \
     "--probe-listen", "0.0.0.0:50052", "--metrics", "0.0.0.0:9090"]
