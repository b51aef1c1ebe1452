workspace(name = "vaestream")

load("//tests/compatibility:release.bzl", "release_repository")
load("//tools/rules:environment.bzl", "environment_repository")
load("//tools/rules:repositories.bzl", "vaestream_repositories")

vaestream_repositories()

release_repository(name = "release")

environment_repository(
    name = "cluster",
    programs = [
        "curl",
        "etcd",
        "kube-apiserver",
        "kubectl",
        "openssl",
        "prometheus",
        "python",
    ],
)

environment_repository(
    name = "packaging",
    programs = [
        "patchelf",
        "python",
    ],
)

environment_repository(
    name = "pytest",
    programs = [
        "openssl",
        "protoc",
        "python",
    ],
)

environment_repository(
    name = "video",
    programs = ["python"],
)
