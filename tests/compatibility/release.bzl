"""The repository @release: files of the last release, taken from git history."""

COMMIT = "ed752c7e29e7c33ddf8b6d5d7ffa6349a8b43e79"

_PATHS = [
    "client/cli/decode_command_test.cc",
    "client/python/vaestream",
    "client/resuming_session_test.cc",
    "client/session_test.cc",
    "client/test_util/fake_server.h",
    "decoder/testdata",
    "formats/formats_test.cc",
]

def _release(ctx):
    git = ["git", "-C", ctx.workspace_root]

    # A shallow clone or a source archive lacks the commit.
    found = ctx.execute(git + ["cat-file", "-e", COMMIT]).return_code == 0
    if found:
        archive = ctx.path("release.tar")
        result = ctx.execute(git + ["archive", "--output", archive, COMMIT] + _PATHS)
        if result.return_code:
            fail(result.stderr)
        ctx.extract(archive)
    ctx.file("facts.bzl", "HAS_RELEASE = {}\n".format(found))
    ctx.symlink(Label(":release.BUILD"), "BUILD.bazel")

# Local, so that Bazel looks again when it restarts, in case the history has been fetched.
release_repository = repository_rule(_release, local = True)
