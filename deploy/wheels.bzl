"""The wheels, as a folder, since their names depend on what the build links."""

def _wheels(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run(
        executable = ctx.file.script,
        arguments = [folder.path, ctx.file.program.path, ctx.file.python.path],
        inputs = ctx.files.srcs + [ctx.file.program, ctx.file.python],
        outputs = [folder],
        mnemonic = "Wheels",
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))

wheels = rule(
    _wheels,
    attrs = {
        "program": attr.label(allow_single_file = True),
        "python": attr.label(allow_single_file = True),
        "script": attr.label(allow_single_file = True),
        "srcs": attr.label_list(allow_files = True),
    },
)
