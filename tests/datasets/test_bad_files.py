"""Damaged files of every format, in processes with limited memory."""

import re
import struct
import sys

import numpy as np
import pytest
import trimesh

from datasets import writing
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")

INFLATED_COUNT = 3_000_000_000
READ_SCRIPT = """
import pathlib, resource, sys
from datasets import reading
import laspy, trimesh
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        print(path.name, "was read:", len(reading.read(path).points))
    except ValueError as error:
        print(type(error).__name__, str(error).replace("\\n", " "))
"""


def make_valid_files(directory, rng):
    points = rng.uniform(1, 2, (500, 3))
    for suffix in ("ply", "pcd", "las", "laz", "npy", "bin", "pts"):
        writing.write(directory / f"a.{suffix}", points)
    mesh = trimesh.creation.icosphere(2)
    for suffix in ("off", "stl"):
        mesh.export(directory / f"a.{suffix}")
    mesh.export(directory / "text.ply", encoding="ascii")
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def inflate_count(name, content):
    """Returns `content` with a header that declares billions of points."""
    if offset := {"las": 107, "laz": 107, "stl": 80}.get(name[-3:]):
        return content[:offset] + struct.pack("<I", INFLATED_COUNT) + content[offset + 4 :]
    if name.endswith("npy"):
        return content.replace(b"(500, 3), }       ", b"(%d, 3), }" % INFLATED_COUNT)
    return re.sub(rb"(^|vertex |WIDTH |POINTS |OFF\n)\d+", rb"\g<1>%d" % INFLATED_COUNT, content)


def test_read_refuses_truncated_inflated_and_mislabelled_files(tmp_path, rng):
    contents = make_valid_files(tmp_path, rng)
    (directory := tmp_path / "bad").mkdir()
    for name, content in contents.items():
        (directory / f"truncated-{name}").write_bytes(content[: len(content) * 2 // 3 | 1])
        (directory / f"empty-{name}").write_bytes(b"")
        other_content = contents["a.ply" if name[-3:] in ("las", "laz") else "a.las"]
        padding = bytes(-len(other_content) % 16)
        (directory / f"mislabelled-{name}").write_bytes(other_content + padding)
        if name != "a.bin":
            (directory / f"inflated-{name}").write_bytes(inflate_count(name, content))
    for suffix in ("obj", "xyz", "e57"):
        (directory / f"mislabelled-a.{suffix}").write_bytes(contents["a.laz"])
    (directory / "truncated-a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1")
    np.save(directory / "flat.npy", np.zeros(9))
    result = run_python("-c", READ_SCRIPT, directory)
    assert (result.returncode, result.stderr) == (0, "")
    unclear_messages = [
        line
        for path, line in zip(sorted(directory.iterdir()), result.stdout.splitlines(), strict=True)
        if not line.startswith(f"InputError {path}") or re.search("allocate|memory|: \\. ", line)
    ]
    assert not unclear_messages, "\n".join(unclear_messages)


def test_fuzzer_finds_no_violation(tmp_path):
    result = run_python("-m", "tests.datasets.formats.fuzzing", tmp_path, 1000)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
