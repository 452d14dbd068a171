import json
import shlex
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from wearable.errors import describe_extra_install


def mock_install_origin(monkeypatch, origin):
    files = {"direct_url.json": json.dumps(origin) if origin else None, "INSTALLER": "pip\n"}
    monkeypatch.setattr(metadata, "distribution", lambda _: SimpleNamespace(read_text=files.get))


@pytest.mark.parametrize(
    ("origin", "expected_arguments"),
    [
        ({"url": "file:///w.whl", "archive_info": {}}, ["wearable[pi] @ file:///w.whl"]),
        ({"url": "file:///src", "dir_info": {"editable": True}}, ["-e", "wearable[pi] @ file:///src"]),
        (
            {"url": "https://example.org/w", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["wearable[pi] @ git+https://example.org/w@abc"],
        ),
    ],
)
def test_extra_is_installed_from_the_origin_of_the_package(monkeypatch, origin, expected_arguments):
    mock_install_origin(monkeypatch, origin)
    command = describe_extra_install("pi").partition("run: ")[2]
    assert shlex.split(command) == [sys.executable, "-m", "pip", "install", *expected_arguments]


def test_unknown_origin_names_the_extra_without_a_command(monkeypatch):
    mock_install_origin(monkeypatch, None)
    assert describe_extra_install("pi").endswith("in the same way, with its pi extra: wearable[pi].")
