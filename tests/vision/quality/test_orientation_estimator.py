"""The evidence rules of `OrientationEstimator`, on scripted classifier scores and detection strengths."""

import numpy as np
import pytest

from wearable.vision.pipeline import NO_DETECTIONS
from wearable.vision.quality import orientation


@pytest.fixture
def run_estimator(monkeypatch):
    """Each step is (classifier scores, detection strengths) for 0 to 3 quarter turns of the uncorrected image."""
    monkeypatch.setattr(orientation, "score_orientations", lambda scores: scores)
    monkeypatch.setattr(orientation, "probe_detection_strengths", lambda _, strengths: strengths)

    def run_steps(steps, correction_deg=0):
        estimator = orientation.OrientationEstimator(detector=None)
        estimator.correction_deg = correction_deg
        corrections_deg = []
        for index, step in enumerate(steps):
            scores, strengths = np.roll(np.array(step, float), -estimator.correction_deg // 90, axis=1)
            estimator.update_correction(strengths, scores, NO_DETECTIONS, 0.4 * index)
            corrections_deg.append(estimator.correction_deg)
        return corrections_deg

    return run_steps


def test_weak_false_box_does_not_rotate_a_view_of_the_ground(run_estimator):
    assert set(run_estimator([([0, 3.7, 1, 3], [0.03, 0.22, 0.02, 0])] * 50)) == {0}


def test_rotation_is_not_applied_while_the_detector_prefers_the_current_orientation(run_estimator):
    ambiguous_step = ([0, 2, 0, 6], [0, 0.5, 0, 0])  # Evidence accumulates for 90 degrees, but 270 scores higher.
    upright_step = ([0, 3.4, 0.6, 3], [0.2, 0.13, 0.05, 0])
    assert set(run_estimator([ambiguous_step] * 3 + [upright_step] * 10)) == {0}


@pytest.mark.parametrize("correction_deg", [90, 180, 270])
def test_classifier_cannot_block_the_return_to_the_mounted_orientation(run_estimator, correction_deg):
    scores = np.roll([0, -3, -3, -3], correction_deg // 90)
    assert run_estimator([(scores, [0.5, 0, 0, 0])] * 3, correction_deg)[-1] == 0


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_supported_rotation_is_applied_and_survives_an_empty_view(run_estimator, turns):
    rotated_step = (np.roll([2, 0, 0, 0], turns), np.roll([1.0, 0, 0, 0], turns))
    empty_step = ([0, 0, 0, 0], [0, 0, 0, 0])
    assert set(run_estimator([rotated_step] * 3 + [empty_step] * 50)[2:]) == {90 * turns}
