workspace(name = "vaestream")

load("//tools/rules:environment.bzl", "checkout_repository", "environment_repository")
load("//tools/rules:repositories.bzl", "vaestream_repositories")

vaestream_repositories()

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
    name = "pytest",
    programs = [
        "openssl",
        "protoc",
        "python",
    ],
)

checkout_repository(
    name = "checkout",
    paths = [
        "LICENSE",
        "__init__.py",
        "deploy/haproxy/haproxy.cfg",
        "docs/python.md",
        "pyproject.toml",
        "requirements.txt",
        "tests/demo",
        "tools/bench/python_client.py",
        "tools/reference",
    ],
)
