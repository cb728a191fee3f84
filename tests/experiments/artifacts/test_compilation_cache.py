import os
import shlex

from experiments.artifacts import compilation_cache


def test_cache_is_private_and_bounded_and_keeps_user_flags_last(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "get_cache_directory", lambda: tmp_path / "a cache")
    monkeypatch.setenv("TF_XLA_FLAGS", "--user_flag")
    (other_directory := tmp_path / "a cache/other host").mkdir(parents=True)
    for age in range(40):
        (other_directory / str(age)).touch()
        os.utime(other_directory / str(age), (0, 1000 - age))
    compilation_cache.enable_compilation_cache()
    directory_flag, _, last_flag = shlex.split(os.environ["TF_XLA_FLAGS"])
    assert sorted(int(path.name) for path in other_directory.iterdir()) == list(range(32))
    (host_directory,) = set(other_directory.parent.iterdir()) - {other_directory}
    assert directory_flag.partition("=")[2] == str(host_directory)
    assert last_flag == "--user_flag"
    assert host_directory.stat().st_mode & 0o77 == 0


def test_cache_is_disabled_if_its_directory_cannot_be_created(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(compilation_cache, "get_cache_directory", lambda: tmp_path / "file/cache")
    monkeypatch.setenv("TF_XLA_FLAGS", "--user_flag")
    compilation_cache.enable_compilation_cache()
    assert os.environ["TF_XLA_FLAGS"] == "--user_flag"
