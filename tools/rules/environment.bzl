"""What tests run besides the build's own outputs."""

def _environment(ctx):
    spec = "tools/env/{}.yml".format(ctx.name)
    ctx.watch(ctx.workspace_root.get_child(spec))
    ctx.getenv("VAESTREAM_CACHE")
    ctx.report_progress("Installing " + spec)
    result = ctx.execute([ctx.workspace_root.get_child("tools/environment"), ctx.name], timeout = 1800)
    if result.return_code:
        fail(result.stderr)
    prefix = result.stdout.strip()

    # So that an environment that was deleted is installed again.
    ctx.watch(prefix + "/.complete")
    for name in ctx.attr.programs:
        ctx.symlink(prefix + "/bin/" + name, name)
    ctx.file("BUILD.bazel", """\
exports_files({0})
filegroup(name = "{1}", srcs = {0}, visibility = ["//visibility:public"])
""".format(ctx.attr.programs, ctx.name))

environment_repository = repository_rule(
    _environment,
    attrs = {"programs": attr.string_list()},
    doc = "Programs of tools/env/NAME.yml, installed only when a target that needs them is built.",
)
