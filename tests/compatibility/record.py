"""Rewrites released/*.txt from a release: record.py BINARY CHECKPOINTS. See README.md."""

import sys
from pathlib import Path

import interface


def write(lister, *arguments):
    lines = sorted(set(lister(*arguments)))
    interface.released_file(lister).write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    binary, checkpoints = map(Path, sys.argv[1:])
    for each in interface.LISTS:
        write(each, binary)
    write(interface.checkpoint_digests, binary, checkpoints)
