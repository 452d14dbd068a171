import os

import msgspec
import pytest

from wearable.errors import UserError
from wearable.io.files import atomic_write, write_bytes_atomically
from wearable.io.versioning import NewerFormatError, decode_versioned_json


def test_failed_write_keeps_the_old_content_and_leaves_no_temporary_file(tmp_path):
    (path := tmp_path / "events.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_file_is_synced_before_the_rename_and_directory_after(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append((os.fstat(descriptor).st_ino, path.exists())))
    write_bytes_atomically(path, b"new")
    assert syncs == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_temporary_file_of_a_crashed_process_with_the_same_id_is_kept(tmp_path):
    leftover_path = tmp_path / f"walk.part{os.getpid()}.mp4"
    leftover_path.write_text("recording")
    write_bytes_atomically(tmp_path / "walk.mp4", b"new")
    assert leftover_path.read_text() == "recording"


def test_replacement_keeps_the_link_and_restrictive_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_bytes_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_directory_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="is a directory"):
        write_bytes_atomically(tmp_path, b"new")


class Document(msgspec.Struct):
    name: str


def test_version_is_checked_before_the_fields():
    assert decode_versioned_json('{"format": 1, "name": "a"}', Document, 2, "a.json") == Document("a")
    with pytest.raises(NewerFormatError, match=r"a\.json was written by a newer release"):
        decode_versioned_json('{"format": 3, "name": 5}', Document, 2, "a.json")


@pytest.mark.parametrize(
    "data",
    [b"", b"[]", b'{"name": "a"}', b'{"format": "1"}', b'{"format": 1, "name": "\xff"}', b'{"a":' * 200_000],
    ids=lambda data: data[:16],
)
def test_malformed_document_raises_decode_error(data):
    with pytest.raises(msgspec.DecodeError):
        decode_versioned_json(data, Document, 1, "a.json")
