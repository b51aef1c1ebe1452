"""Turns what tools/bazel found on this machine into repositories."""

def _required(ctx, name):
    value = ctx.getenv(name)
    if not value:
        fail("{} is unset: run tools/bazel rather than bazel".format(name))
    return value

def _libs(ctx):
    prefix = _required(ctx, "VAESTREAM_LIBS")
    ctx.symlink(prefix + "/include", "include")
    ctx.symlink(prefix + "/bin", "bin")
    abseil = [
        "-l" + entry.basename[len("lib"):-len(".so")]
        for entry in ctx.path(prefix + "/lib").readdir()
        if entry.basename.startswith("libabsl_") and entry.basename.endswith(".so")
    ]
    ctx.template("BUILD.bazel", Label(":libs.BUILD"), {
        "%{abseil}": " ".join(sorted(abseil)),
        "%{prefix}": prefix,
    })

def _programs(ctx):
    prefix = _required(ctx, "VAESTREAM_MEDIA")
    for name in ["ffmpeg", "ffprobe", "grpcurl"]:
        ctx.symlink(prefix + "/bin/" + name, name)
    ctx.file("BUILD.bazel", 'exports_files(["ffmpeg", "ffprobe", "grpcurl"])\n')

def _has_recorded_latent(ctx, conformance):
    if not conformance:
        return False
    folder = ctx.workspace_root.get_child(conformance)

    # A test's "conformance/.." is the parent of where a link leads.
    recorded = (folder.realpath if folder.exists else folder).dirname.get_child("latents/wan21_recorded.pth")
    ctx.watch(recorded)
    return recorded.exists

def _host(ctx):
    root = ctx.getenv("VAESTREAM_CUDA_ROOT", "")
    conformance = ctx.getenv("VAESTREAM_CONFORMANCE", "")
    facts = {
        "CUDA_ROOT": root,
        "HAPROXY": ctx.getenv("VAESTREAM_HAPROXY", ""),
        "HAS_CONFORMANCE": conformance != "",
        "HAS_GPU": root != "" and ctx.getenv("VAESTREAM_HAS_GPU", "0") != "0",
        "HAS_RECORDED_LATENT": _has_recorded_latent(ctx, conformance),
    }
    ctx.file("facts.bzl", "".join(["{} = {}\n".format(name, repr(facts[name])) for name in facts]))
    if root:
        ctx.symlink(root + "/include", "cuda/include")
        ctx.template("BUILD.bazel", Label(":cuda.BUILD"), {"%{root}": root})
    else:
        ctx.file("BUILD.bazel", 'cc_library(name = "cuda", visibility = ["//visibility:public"])\n')

libs_repository = repository_rule(_libs)
programs_repository = repository_rule(_programs)
host_repository = repository_rule(_host)

def vaestream_repositories():
    """Declares @libs, @programs and @host, and stubs for what Bazel would download."""
    libs_repository(name = "libs")
    programs_repository(name = "programs")
    host_repository(name = "host")
    for name in ["bazel_skylib", "remote_coverage_tools", "rules_cc", "rules_license", "rules_python"]:
        native.local_repository(name = name, path = "tools/stubs/" + name)
