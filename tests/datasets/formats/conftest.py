import csv
import json
import shutil
import subprocess

import numpy as np
import pytest

from datasets import reading, writing


@pytest.fixture
def write_file(tmp_path):
    """Returns a function that writes text or bytes to a named temporary file."""

    def write_content(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_content


@pytest.fixture
def label_file(tmp_path):
    """Returns a function that appends the labels -1, 0, 1... and the confidence 0.5 to a file."""

    def append_labels(source, suffix=None, columns=()):
        point_count = len(reading.read(source, columns).points)
        fields = {
            "label": np.arange(point_count, dtype="i4") - 1,
            "confidence": np.full(point_count, 0.5, "f4"),
        }
        suffix = suffix or writing.choose_output_suffix(source, attributes=True)
        writing.extend(source, target := tmp_path / f"labelled{suffix}", fields, columns)
        return target

    return append_labels


class Pdal:
    """An independent reader."""

    def __init__(self, directory):
        self.directory = directory

    def run_command(self, *arguments):
        command = ["pdal", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def read_summary(self, path):
        return json.loads(self.run_command("info", "--summary", path))["summary"]

    def read_fields(self, path, *options):
        table_path = self.directory / "pdal.csv"
        self.run_command("translate", path, table_path, "--writers.text.precision=6", *options)
        names, *rows = csv.reader(table_path.read_text().splitlines())
        return dict(zip(map(str.lower, names), np.array(rows, float).T, strict=True))


@pytest.fixture
def pdal(tmp_path):
    if not shutil.which("pdal"):
        pytest.skip("needs the pdal command")
    return Pdal(tmp_path)
