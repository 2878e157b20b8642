import os
from pathlib import Path

from yurt.runtime.files import write_whole


def test_a_new_file_is_synced_with_every_folder_that_has_a_new_name_in_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(Path(f"/proc/self/fd/{fd}").readlink()))
    write_whole(file := tmp_path / "a" / "b" / "key", b"secret")
    assert synced == [tmp_path, tmp_path / "a", file.with_name("key.new"), file.parent]
    assert file.read_bytes() == b"secret"
