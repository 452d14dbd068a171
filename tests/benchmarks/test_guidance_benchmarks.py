import math
import runpy
from dataclasses import replace

import numpy as np
import pytest
from builders import make_hazard, simulate_scene

from wearable.guidance.hazards import risk_weights
from wearable.messages import Cue
from wearable_bench.guidance import clip_samples, risk_model, walks
from wearable_bench.guidance.encounters import ClipLabels, Encounter, find_track_id, read_labels, score_cue
from wearable_bench.guidance.risk_samples import generate_samples

LABELS = ClipLabels(
    split="tuning",
    crowds=((20, 30),),
    encounters=(
        Encounter("in_path", "person", start_t=0, closest_t=5, track=7),
        Encounter("close_pass", "vehicle", start_t=10, closest_t=15, side="left"),
    ),
)
PERSON = make_hazard()
CAR_ON_LEFT = make_hazard(label="car", bearing_deg=-10)


@pytest.mark.parametrize(
    ("cue", "track_id", "verdict"),
    [
        (Cue(2, "urgent", PERSON), 7, "useful"),
        (Cue(4.5, "urgent", PERSON), 7, "late"),
        (Cue(2, "urgent", PERSON), 8, "needless"),
        (Cue(6, "notice", PERSON), 7, "needless"),
        (Cue(12, "notice", CAR_ON_LEFT), None, "useful"),
        (Cue(12, "urgent", CAR_ON_LEFT), None, "needless"),
        (Cue(12, "notice", replace(CAR_ON_LEFT, bearing_deg=10)), None, "needless"),
        (Cue(25, "crowd"), None, "useful"),
        (Cue(15, "crowd"), None, "needless"),
    ],
)
def test_cue_is_scored_against_its_encounter(cue, track_id, verdict):
    assert score_cue(cue, track_id, LABELS).verdict == verdict


def test_box_is_matched_to_the_overlapping_track():
    true_boxes = {3: (0, 0, 10, 10), 4: (20, 0, 30, 10)}
    assert find_track_id((21, 0, 31, 10), true_boxes) == 4
    assert find_track_id((50, 0, 60, 10), true_boxes) is None


def test_summary_counts_phrases_and_recall():
    scored_cues = [score_cue(Cue(2, "urgent", PERSON), 7, LABELS), score_cue(Cue(9, "notice", PERSON), 7, LABELS)]
    summary = walks.format_summary("clip", [walks.ClipResult("clip", LABELS, 60, scored_cues)])
    assert "2 phrases (2.0 a minute), 1 useful, 0 late, 1 needless; 1 urgent" in summary
    assert "1 of 1 in the path urgent (median lead 3.0 s); 0 of 1 close passes" in summary


def test_cached_detections_are_not_reused_for_other_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(walks, "WEIGHTS_DIRECTORY", tmp_path)
    cache_paths = []
    for weights in (b"old", b"old", b"new"):
        (tmp_path / "lowlight.onnx").write_bytes(weights)
        cache_paths.append(walks.get_cache_path(tmp_path, tmp_path / "clip.mp4"))
    assert cache_paths[0] == cache_paths[1] != cache_paths[2]


def test_labels_have_both_splits():
    assert {labels.split for labels in read_labels().values()} == {"tuning", "held_out"}


def test_walks_refuses_a_directory_without_clips(run_cli, tmp_path):
    assert run_cli("bench", "walks", tmp_path).assert_usage_error("none of the labelled clips")


def test_no_held_out_clip_is_fitted_to():
    held_out_names = {name for name, labels in read_labels().items() if labels.split == "held_out"}
    assert held_out_names.isdisjoint(clip_samples.read_training_labels())


def test_risk_model_refuses_a_directory_without_clips(run_cli, tmp_path):
    assert run_cli("bench", "risk-model", "--clips", tmp_path).assert_usage_error("lacks crowd-crossing.mp4")


@pytest.mark.parametrize(("side", "is_positive"), [("right", True), ("left", False)])
def test_clip_sample_is_positive_only_if_its_track_matches_an_encounter(side, is_positive):
    observations = list(simulate_scene(3, ("person", lambda t: (0.9, 10 - 2.5 * t))))
    labels = ClipLabels("tuning", encounters=(Encounter("close_pass", "person", start_t=0, closest_t=4, side=side),))
    true_boxes_by_t = {observation.t: {} for observation in observations}
    samples = clip_samples.extract_clip_samples(observations, true_boxes_by_t, labels)
    assert {sample.clearance_m < sample.reach_m for sample in samples} == {is_positive}


def test_dropped_frames_keep_their_rotation():
    observations = list(simulate_scene(2, yaw=math.sin))
    kept = clip_samples.drop_frames(observations, np.random.default_rng(0))
    assert len(kept) < len(observations)
    expected_yaw = sum(each.rotation_rad[1] for each in observations if each.t <= kept[-1].t)
    assert sum(each.rotation_rad[1] for each in kept) == pytest.approx(expected_yaw)


def test_fitted_weights_have_the_layout_of_the_bundled_ones(tmp_path):
    samples_by_scene = [generate_samples(index, seed=1) for index in range(6)] * 2
    lines = list(risk_model.fit_and_report(samples_by_scene, 1, tmp_path / "weights.py", step_count=400))
    fitted = runpy.run_path(str(tmp_path / "weights.py"))
    assert list(fitted["INPUT_WEIGHTS"]) == list(risk_weights.INPUT_WEIGHTS)
    assert len(fitted["HIDDEN_BIASES"]) == len(risk_weights.HIDDEN_BIASES)
    assert np.shape(fitted["SECOND_LAYER_WEIGHTS"]) == np.shape(risk_weights.SECOND_LAYER_WEIGHTS)
    assert float(lines[0].split()[-1].rstrip(".")) < 0.3
