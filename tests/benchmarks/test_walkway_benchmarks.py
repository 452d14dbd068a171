"""Scoring of the walkway benchmarks, and one rendered approach with true masks."""

import cv2
import numpy as np
import pytest
from walkway_builders import PlanWalker, make_pole

from wearable.config import Settings
from wearable.errors import UserError
from wearable.guidance.engine import GuidanceEngine
from wearable.walkway_messages import SurfaceClass
from wearable_bench.walkway.clips import ListedHazard, is_walkway_warning, score_warnings
from wearable_bench.walkway.rendered_walks import ApproachResult, observe_frames, score_approach
from wearable_bench.walkway.scenes import EXPECTED_LABELS, build_scene
from wearable_bench.walkway.textures import TextureLibrary
from wearable_bench.walkway.walker import render_approach


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("textures")
    names = ["SKY", "STRUCTURE", "STRUCTURE", "VEGETATION", "OBJECT", "ROAD", "SIDEWALK"]
    mask = np.array([SurfaceClass[name] for name in names], np.uint8).repeat(64)[:, None].repeat(192, axis=1)
    image = cv2.resize(np.random.default_rng(0).integers(60, 220, (56, 24, 3), np.uint8), mask.shape[::-1])
    for name, file_name, pixels in (("images", "street.jpg", image), ("masks", "street.png", mask)):
        (directory / name).mkdir()
        cv2.imwrite(str(directory / name / file_name), pixels)
    return TextureLibrary(directory)


@pytest.mark.parametrize(
    ("hazard", "expected_false_keys"),
    [
        (ListedHazard("obstacle", reached_s=7.2, in_path=True, description=""), []),
        (ListedHazard("pole", reached_s=7.2, in_path=False, description=""), ["urgent"]),
        (ListedHazard("kerb", reached_s=7.2, in_path=True, description=""), ["notice", "urgent"]),
        (ListedHazard("pole", reached_s=12.0, in_path=True, description=""), ["notice", "urgent"]),
    ],
)
def test_warning_is_false_unless_it_matches_the_kind_time_and_position(hazard, expected_false_keys):
    cues = list(filter(is_walkway_warning, PlanWalker([make_pole(0.0, 9.0)]).walk(7).cues))
    score = score_warnings(cues, [hazard])
    assert [cue.key for cue in score.false_cues] == expected_false_keys
    if "notice" not in expected_false_keys:
        assert score.lead_times_s[hazard] == pytest.approx(3.2, abs=0.3)


def test_every_kind_of_scene_renders_with_ground_in_view(textures):
    rng = np.random.default_rng(0)
    for kind in EXPECTED_LABELS:
        scene = build_scene(kind, textures, rng)
        frame = next(render_approach(scene, False, rng))
        assert (frame.camera.render_mask(scene.rectangles)[-1] == SurfaceClass.SIDEWALK).any()


def test_rendered_overhang_is_announced_in_time_from_parallax(textures):
    rng = np.random.default_rng(0)
    scene = build_scene("overhang", textures, rng)
    observed_frames = observe_frames(scene, render_approach(scene, False, rng), segment=None)
    engine = GuidanceEngine(Settings(), lambda cue: 1.0)
    result = score_approach(ApproachResult("overhang", is_night=False), observed_frames, engine)
    assert result.has_expected_label
    assert result.false_keys == []
    assert np.median(result.distance_errors) < 0.2


def test_directory_without_photographs_is_a_user_error(tmp_path):
    with pytest.raises(UserError, match="gives no texture"):
        TextureLibrary(tmp_path)
