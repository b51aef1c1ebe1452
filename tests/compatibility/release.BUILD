# The BUILD file of @release. Being another repository, it can name only vaestream's public targets,
# as a user's would. The globs are empty where git history lacks the release.

package(
    default_testonly = True,
    default_visibility = ["@vaestream//tests/compatibility:__pkg__"],
)

alias(
    name = "vaestream",
    actual = "@vaestream//:vaestream",
)

cc_library(
    name = "public_libraries",
    hdrs = glob(["client/test_util/*.h"]),
    deps = [
        "@vaestream//client",
        "@vaestream//client/cli:decode",
        "@vaestream//formats",
        "@vaestream//formats:test_util",
    ],
)

filegroup(
    name = "cpp_tests",
    srcs = glob(["**/*_test.cc"]),
)

filegroup(
    name = "python_package_and_checkpoints",
    srcs = glob([
        "client/python/**",
        "decoder/testdata/**",
    ]),
)
