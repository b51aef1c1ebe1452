# The prebuilt libraries of tools/env/libs.yml.

package(default_visibility = ["//visibility:public"])

exports_files([
    "bin/grpc_cpp_plugin",
    "bin/protoc",
])

# The libraries need the environment's libstdc++, which is newer than most systems'.
cc_library(
    name = "prefix",
    includes = ["include"],
    linkopts = [
        "-L%{prefix}/lib",
        "-Wl,-rpath,%{prefix}/lib",
        "-Wl,-rpath-link,%{prefix}/lib",
        "-pthread",
    ],
)

cc_library(
    name = "absl",
    hdrs = glob(["include/absl/**"]),
    linkopts = ["-Wl,--push-state,--as-needed %{abseil} -Wl,--pop-state"],
    deps = [":prefix"],
)

cc_library(
    name = "protobuf",
    hdrs = glob([
        "include/google/**",
        "include/utf8_*.h",
    ]),
    linkopts = ["-lprotobuf"],
    deps = [":absl"],
)

cc_library(
    name = "grpc",
    hdrs = glob([
        "include/grpc/**",
        "include/grpcpp/**",
    ]),
    linkopts = ["-lgrpc++ -lgrpc -lgpr"],
    visibility = [
        "@vaestream//proto:__subpackages__",
        "@vaestream//cli:__subpackages__",
        "@vaestream//client:__subpackages__",
        "@vaestream//server/grpc:__pkg__",
        "@vaestream//tests:__subpackages__",
    ],
    deps = [":protobuf"],
)

cc_library(
    name = "grpc_reflection",
    linkopts = ["-lgrpc++_reflection"],
    visibility = ["@vaestream//server/grpc:__pkg__"],
    deps = [":grpc"],
)

cc_library(
    name = "gtest",
    testonly = True,
    hdrs = glob([
        "include/gmock/**",
        "include/gtest/**",
    ]),
    linkopts = ["-lgmock -lgtest"],
    deps = [":absl"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = ["-lgmock_main"],
    deps = [":gtest"],
)

cc_library(
    name = "onednn",
    hdrs = glob(["include/oneapi/**"]),
    linkopts = ["-ldnnl -lgomp"],
    visibility = ["@vaestream//kernels:__subpackages__"],
    deps = [":prefix"],
)

cc_library(
    name = "json",
    hdrs = glob(["include/nlohmann/**"]),
    deps = [":prefix"],
)

cc_library(
    name = "cli11",
    hdrs = glob(["include/CLI/**"]),
    deps = [":prefix"],
)

cc_library(
    name = "crypto",
    hdrs = glob(["include/openssl/**"]),
    linkopts = ["-lcrypto"],
    deps = [":prefix"],
)

cc_library(
    name = "png",
    hdrs = glob(["include/png*.h"]),
    linkopts = ["-lpng16"],
    deps = [":prefix"],
)

cc_library(
    name = "prometheus",
    hdrs = glob(["include/prometheus/**"]),
    linkopts = ["-lprometheus-cpp-pull -lprometheus-cpp-core"],
    visibility = ["@vaestream//server:__subpackages__"],
    deps = [":prefix"],
)

cc_library(
    name = "curl",
    hdrs = glob(["include/curl/**"]),
    linkopts = ["-lcurl"],
    deps = [":prefix"],
)

cc_library(
    name = "turbojpeg",
    hdrs = ["include/turbojpeg.h"],
    linkopts = ["-lturbojpeg"],
    deps = [":prefix"],
)

cc_library(
    name = "zip",
    hdrs = glob(["include/zip*.h"]),
    linkopts = ["-lzip"],
    deps = [":prefix"],
)
