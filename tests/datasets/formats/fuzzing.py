"""A seeded mutation fuzzer for the readers and writers.

`python -m tests.datasets.formats.fuzzing DIRECTORY CASE_COUNT [SEED]` prints each violation and
keeps its input in DIRECTORY. It runs in its own process, so that memory can be limited and an
abort in native code is seen.
"""

import re
import resource
import sys
import time
import warnings
from pathlib import Path

import laspy
import numpy as np

from datasets import reading, writing
from ops.errors import InputError
from tests.datasets.formats import test_e57, test_las, test_meshes, test_pcd, test_ply, test_text

MAX_CPU_SECONDS = 2
MAX_ADDED_BYTES = 400 << 20
TOKENS = [
    *(b"", b"0", b"-1", b"4000000000", b"9" * 30, b"1e999", b"nan", b"NA", b"1,5", b"x", b"list"),
    *(b"\n", b"\r", b"\r\n", b" ", b"\t", b",", b";", b'"', b"#", b"\0", b"\xff", b"\xc2\x85"),
]
# These come from a bug, not from a check of the input.
UNEXPECTED_CAUSES = (LookupError, TypeError, AttributeError, AssertionError, MemoryError, Warning)


def make_seed_files(directory):
    """Returns lists of valid file contents by suffix."""
    seeds = {
        ".ply": [
            test_ply.make_ply(layout, encoding)
            for layout in test_ply.LAYOUTS
            for encoding in test_ply.ENCODINGS
        ],
        ".pcd": [test_pcd.make_pcd(encoding) for encoding in test_pcd.ENCODINGS],
        ".txt": [text.encode() for text, _ in test_text.TABLES.values()],
        ".pts": [b"2\n1.5 2 3 -9 10 20 30\n4.5 5 6 -8 11 21 31\n1\n7.5 8 9 -7 12 22 32\n"],
    }
    for name, content, _ in test_meshes.VARIANTS:
        content = content if isinstance(content, bytes) else content.encode()
        seeds.setdefault(Path(name).suffix, []).append(content)
    for suffix in (".las", ".laz"):
        for point_format in (1, 7):
            data = test_las.make_las(
                point_format,
                vlrs=test_las.make_geotiff_vlrs({1024: 1, 3072: 32610, 3076: 9002, 4099: 9001}),
                extra_fields=[laspy.ExtraBytesParams("range", "i2", scales=[0.5], offsets=[1])],
            )
            path = test_las.save_las(data, directory / f"seed{suffix}")
            seeds.setdefault(suffix, []).append(path.read_bytes())
    for suffix in (".npy", ".bin"):
        writing.write(path := directory / f"seed{suffix}", test_las.POINTS)
        seeds[suffix] = [path.read_bytes()]
    seeds[".e57"] = [test_e57.save_scans(directory / "seed.e57").read_bytes()]
    return seeds


def mutate_content(content, rng):
    start = rng.integers(len(content) + 1)
    token = TOKENS[rng.integers(len(TOKENS))]
    match rng.integers(6):
        case 0:
            return content[:start]
        case 1:
            return content[:start] + token + content[start:]
        case 2:
            return content[:start] + rng.bytes(1) + content[start + 1 :]
        case 3:
            return content[:start] + b"\xff\xff\xff\x7f" + content[start + 4 :]
        case 4:
            return content[:start] + re.sub(rb"[\w.]+", token, content[start:], count=1)
    lines = content.splitlines(keepends=True) or [b""]
    index = rng.integers(len(lines))
    return b"".join(lines[:index] + [lines[index]] * rng.choice([0, 2]) + lines[index + 1 :])


def find_violation(source):
    """A file is refused by name, or else it can be labelled without any change to its points."""
    try:
        reading.read_units(source)
        points = reading.read(source).points
    except InputError as error:
        is_bug = isinstance(error.__cause__, UNEXPECTED_CAUSES) or source.name not in str(error)
        return f"{error!r} from {error.__cause__!r}" if is_bug else None
    suffix = writing.choose_output_suffix(source, True)
    target = source.with_name(f"result{suffix if suffix == source.suffix else '.ply'}")
    try:
        writing.extend(source, target, {"label": np.full(len(points), 7, "i4")})
        if source.suffix in (".txt", ".pts"):  # An added column changes how damage is interpreted.
            return None
        actual = reading.read(target).points
    except InputError as error:
        return repr(error)
    return None if np.array_equal(actual, points, equal_nan=True) else "the points changed"


def run_fuzzer(directory, case_count, seed):
    rng = np.random.default_rng(seed)
    seeds = make_seed_files(directory)
    for suffix, contents in seeds.items():  # Also completes the lazy imports.
        (source := directory / f"input{suffix}").write_bytes(contents[-1])
        assert not find_violation(source) and len(reading.read(source).points)
    data_size = int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (data_size + MAX_ADDED_BYTES,) * 2)
    warnings.simplefilter("error")
    for index in range(case_count):
        suffix = rng.choice([*seeds, ".txt", ".txt", ".ply", ".pcd"])
        content = seeds[suffix][rng.integers(len(seeds[suffix]))]
        for _ in range(rng.integers(1, 4)):
            content = mutate_content(content, rng)
        (source := directory / f"input{suffix}").write_bytes(content)
        start_time = time.process_time()
        violation = find_violation(source)
        if violation or time.process_time() - start_time > MAX_CPU_SECONDS:
            print(source.rename(source.with_stem(f"case_{index}")), violation or "too slow")


if __name__ == "__main__":
    run_fuzzer(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
