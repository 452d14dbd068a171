import os
import zipfile

import numpy as np
import pytest
from builders import write_video

from wearable.errors import UserError
from wearable.io import outputs
from wearable.io.images import encode_image
from wearable.io.outputs import check_outputs
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY

KINDS = [kind for kind in vars(outputs).values() if isinstance(kind, outputs.OutputKind)]
BLACK_IMAGE = np.zeros((8, 8, 3), np.uint8)
CONTENT_BY_KIND = {
    outputs.EVENT_LOG: b'{"t": 1.0, "kind": "status", "key": "ready", "text": ""}\n',
    outputs.WAV_AUDIO: b"RIFF\0\0\0\0WAVEfmt ",
    outputs.PNG_IMAGE: encode_image(BLACK_IMAGE, ".png", outputs.DRAWN_IMAGE_TAG),
    outputs.JPEG_IMAGE: encode_image(BLACK_IMAGE, ".jpg", outputs.DRAWN_IMAGE_TAG),
    outputs.EXPORTED_MODEL: (WEIGHTS_DIRECTORY / "lowlight.onnx").read_bytes(),
    outputs.CHECKPOINT: (WEIGHTS_DIRECTORY / "crosswalk.safetensors").read_bytes(),
    outputs.VOICE_PACK: (WEIGHTS_DIRECTORY.parent / "voices/en.zip").read_bytes(),
}


def is_allowed(path, kind, inputs=()):
    try:
        check_outputs([(path, kind)], inputs)
    except UserError:
        return False
    return True


@pytest.mark.parametrize("output_kind", KINDS, ids=lambda kind: kind.suffixes[0])
def test_existing_file_is_replaced_only_by_its_own_kind_whatever_its_name(tmp_path, output_kind):
    path = tmp_path / f"output{output_kind.suffixes[0]}"
    for existing_kind, content in CONTENT_BY_KIND.items():
        path.write_bytes(content)
        assert is_allowed(path, output_kind) == (existing_kind is output_kind), existing_kind


def test_same_container_with_other_content_is_another_kind(tmp_path, walk_frames):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("1.jpg", b"photo")
    (tmp_path / "phases.jsonl").write_text('{"t": 0.0, "green": true}\n')
    (tmp_path / "piper.onnx").write_bytes(b"\x08\x08\x12\x07pytorch\0")
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe1\x10\0Exif\0\0")
    write_video(tmp_path / "footage.mp4", walk_frames[:2])
    assert not is_allowed(tmp_path / "photos.zip", outputs.VOICE_PACK)
    assert not is_allowed(tmp_path / "photo.jpg", outputs.JPEG_IMAGE)
    assert not is_allowed(tmp_path / "phases.jsonl", outputs.EVENT_LOG)
    assert not is_allowed(tmp_path / "piper.onnx", outputs.EXPORTED_MODEL)
    assert not is_allowed(tmp_path / "footage.mp4", outputs.ANNOTATED_VIDEO)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("notes.txt", "my notes", False),
        ("events.jsonl", "plain text", True),
        ("events.txt", "", True),
        ("events.txt", CONTENT_BY_KIND[outputs.EVENT_LOG].decode(), True),
    ],
)
def test_suffix_decides_only_for_plain_text(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert is_allowed(tmp_path / name, outputs.EVENT_LOG) == expected


@pytest.mark.parametrize("make_link", [os.link, os.symlink])
def test_input_is_protected_under_any_name(tmp_path, make_link):
    (input_path := tmp_path / "input.png").write_bytes(CONTENT_BY_KIND[outputs.PNG_IMAGE])
    make_link(input_path, tmp_path / "link.png")
    assert is_allowed(tmp_path / "link.png", outputs.PNG_IMAGE)
    assert not is_allowed(tmp_path / "link.png", outputs.PNG_IMAGE, [input_path])


def test_frame_directory_accepts_no_image_but_other_outputs(tmp_path):
    assert not is_allowed(tmp_path / "preview.png", outputs.PNG_IMAGE, [tmp_path])
    assert is_allowed(tmp_path / "events.jsonl", outputs.EVENT_LOG, [tmp_path, None, 0, "lowlight"])


def test_two_outputs_cannot_share_a_path(tmp_path):
    with pytest.raises(UserError, match="another output"):
        check_outputs([(tmp_path / "a.wav", outputs.EVENT_LOG), (tmp_path / "x/../a.wav", outputs.WAV_AUDIO)])
