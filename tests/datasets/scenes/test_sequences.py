import random
from pathlib import Path

import pytest

from datasets.scenes import sequences
from ops.errors import InputError

FRAME_INDICES = [[7, 8, 9, 10, 11], [13, 14, 15], [17, 18]]


def format_sequences(scan_sequences):
    return "|".join(" ".join(str(path)[:-4] for path in paths) for paths in scan_sequences)


def make_paths(names):
    return [Path(f"{name}.bin") for name in names.split()]


def split_time(index, start_ms=1634567879_005):
    """Returns the seconds and milliseconds of a frame at 10 Hz. Frame 10 starts a new minute."""
    return divmod(start_ms + 100 * index, 1000)


def format_clock(index, pattern):
    seconds, milliseconds = split_time(index, 59 * 60_000 + 59_005)
    return pattern.format(14 + seconds // 3600, seconds // 60 % 60, seconds % 60, milliseconds)


NAMING_SCHEMES = [
    lambda i: f"{i}",
    lambda i: f"{i:06d}_os1",
    lambda i: f"{i:06d}_os1-128",
    lambda i: f"scan_{i}_front",
    lambda i: f"vlp16_2021_10_18_{5 * i:04d}",
    lambda i: f"{i:04d}_{'abcdefghijklmnopqrs'[i]}{7919 * i % 97}f",
    lambda i: f"{i:04d}_{7919 * i % 997 + 50_000}pts",
    lambda i: "{}_{:03d}000000".format(*split_time(i)),
    lambda i: "{}_{}000123".format(*split_time(i)),
    lambda i: "{}_{}".format(*split_time(i)),
    lambda i: "{}_{}000123".format(*split_time(i, 9_005)),
    lambda i: "{}_{:03d}".format(*split_time(i, 9_005)),
    lambda i: "{}.{:03d}456".format(*split_time(i)),
    lambda i: "{}.{}000123".format(*split_time(i)),
    lambda i: "{}{:03d}456789".format(*split_time(i)),
    lambda i: f"{1634567879 + i / 20}",
    lambda i: "{}_{}.{:03d}".format(i, *split_time(i)),
    lambda i: "{}_{}_{}000123".format(i + 1995, *split_time(i)),
    lambda i: "{1}.{2:03d}_{0:06d}".format(i, *split_time(i)),
    lambda i: f"{i:06d}_{split_time(i)[0]}",
    lambda i: f"{sum(FRAME_INDICES, []).index(i):06d}_{1634567890000 + 100 * i}",  # noqa: RUF017
    lambda i: format_clock(i, "2021-10-18-{}-{:02d}-{:02d}-{:03d}"),
    lambda i: format_clock(i, "2021-10-18-{}-{}-{}-{}"),
    lambda i: format_clock(i, "2021-10-18T{}:{:02d}:{:02d}.{:03d}Z"),
    lambda i: format_clock(i, "20211018_{}{:02d}{:02d}_{:03d}_os1"),
    lambda i: format_clock(i, "20211018{}{:02d}{:02d}{:03d}"),
    lambda i: format_clock(i, "lidar_{}-{:02d}-{:02d}-{:03d}"),
    lambda i: f"2021-10-18-14-31-30_{i:04d}",
    lambda i: f"n015-2018-07-24-11-22-45+0800__LIDAR_TOP__{1532402927647951 + 50_000 * i}.pcd",
]


@pytest.mark.parametrize("format_name", NAMING_SCHEMES, ids=lambda function: function(7))
def test_split_sequences_finds_order_and_gaps(format_name):
    expected = [[Path(f"{format_name(i)}.bin") for i in indices] for indices in FRAME_INDICES]
    paths = [path for sequence in expected for path in sequence]
    random.Random(0).shuffle(paths)
    assert sequences.split_sequences(paths) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        "{frame:06d}_os{sensor}",
        "lidar{sensor}_{frame}",
        "{frame:06d}_{sensor}",
        "{sensor:02d}_{frame:06d}",
        "drive_{sensor:04d}_{frame}",
        "{frame}_{side}",
        "{time}_{side}",
        "{time}_{sensor}",
        "{sensor}_{time}",
        "{frame:04d}_{time}_os{sensor}",
        "{shared_counter:06d}_os{sensor}",
        "2021-10-18-14-3{sensor}-30_{frame:04d}",
    ],
)
def test_split_sequences_separates_interleaved_sensors(pattern):
    def make_path(frame, sensor):
        time = f"{1634567890 + 0.1 * frame + 0.03 * sensor:.6f}"
        values = {"side": ("front", "rear")[sensor - 1], "shared_counter": 2 * frame + sensor}
        return Path(pattern.format(frame=frame, sensor=sensor, time=time, **values) + ".bin")

    expected = [
        [make_path(frame, sensor) for frame in frames]
        for sensor in (1, 2)
        for frames in FRAME_INDICES
    ]
    actual = sequences.split_sequences(sorted(path for paths in expected for path in paths))
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("10 9 11 13 14", "9 10 11|13 14"),
        ("a/1 b/2 a/2", "a/1 a/2|b/2"),
        ("left_1 right_1 left_2", "left_1 left_2|right_1"),
        ("7.10 7.20 7.31 7.60 7.70", "7.10 7.20 7.31|7.60 7.70"),
        ("lidar3 lidar1 lidar2", "lidar1 lidar2 lidar3"),
        ("000001_os1 000001_os2", "000001_os1|000001_os2"),
        ("1_front 1_rear", "1_front|1_rear"),
        ("1 2 map", "1 2|map"),
        ("scan", "scan"),
    ],
)
def test_split_sequences_groups_consecutive_frames(names, expected):
    assert format_sequences(sequences.split_sequences(make_paths(names))) == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("first second", "no counter"),
        ("f3a9 0b7c c41d", "no counter"),
        ("1 01 2", "same number"),
        ("1_1 1_2 2_1 2_2 3_1 3_2", "several numbers"),
        ("10_70 30_50 60_90", "several numbers"),
    ],
)
def test_split_sequences_needs_an_explicit_list_if_names_give_no_order(names, cause):
    paths = make_paths(names)
    with pytest.raises(InputError, match=f"{paths[0]}, {paths[1]}.*{cause}.*Rename"):
        sequences.split_sequences(paths)
    assert sequences.split_sequences(paths[::-1], named_paths=paths) == [paths[::-1]]
