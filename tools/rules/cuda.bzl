"""Compiles CUDA sources with nvcc."""

load("@host//:facts.bzl", "CUDA_ROOT")

# Marks a target that a CPU-only build skips.
NEEDS_CUDA = [] if CUDA_ROOT else ["@platforms//:incompatible"]

# Machine code for each supported GPU, and PTX for those that come later.
PORTABLE = [
    "arch=compute_{0},code=sm_{0}".format(sm)
    for sm in [80, 89, 90, 100, 120]
] + ["arch=compute_80,code=compute_80"]

def cuda_library(name, srcs, hdrs, internal_hdrs = [], gencode = PORTABLE, deps = [], **kwargs):
    """A cc_library whose `srcs` go through nvcc.

    Args:
      name: the library.
      srcs: .cu files.
      hdrs: plain C++ headers that declare the launchers.
      internal_hdrs: every other project header that `srcs` include.
      gencode: nvcc's -gencode values.
      deps: libraries that `hdrs` need.
      **kwargs: passed to the cc_library.
    """
    for src in srcs:
        native.genrule(
            name = src + "_nvcc",
            srcs = [src] + hdrs + internal_hdrs,
            outs = [src + ".pic.o"],
            cmd = " ".join([
                CUDA_ROOT + "/bin/nvcc -std=c++20 -O3 -lineinfo -DNDEBUG -I. -Xcompiler=-fPIC,-fno-dse",
                "-Xfatbin=-compress-all -Xptxas=--warn-on-spills",
                " ".join(["-gencode=" + value for value in gencode]),
                "-c $(location {}) -o $@".format(src),
            ]),
            message = "Compiling " + src,
            target_compatible_with = NEEDS_CUDA,
        )
    native.cc_library(
        name = name,
        srcs = [src + ".pic.o" for src in srcs],
        hdrs = hdrs,
        linkstatic = True,
        target_compatible_with = NEEDS_CUDA,
        deps = deps + ["@host//:cuda"],
        **kwargs
    )
