"""Evidence over frames for one signal head, with drawn lamps and given class probabilities."""

import cv2
import numpy as np
import pytest

from wearable.vision.crossing.head_evidence import HeadEvidence, HeadEvidenceConfig, update_evidence
from wearable.vision.crossing.signal_reader import HeadReading

FPS = 15
HEAD_SIZE_PX = 40
RED = (30, 30, 230)
GREEN = (170, 220, 20)
UPPER = (60, 41)
LOWER = (60, 59)


def make_reading(lamps, walk_probability=0.0, dont_walk_probability=0.0, centre=(60, 50)):
    image = np.full((120, 120, 3), 30, np.uint8)
    for position, colour in lamps:
        cv2.circle(image, position, 5, colour, -1)
    return HeadReading(
        image=image,
        region=np.array([*centre, HEAD_SIZE_PX], float),
        walk_probability=walk_probability,
        dont_walk_probability=dont_walk_probability,
        min_walk_probability=0.9,
        lamp="unknown",
    )


UNSURE_RED = make_reading([(UPPER, RED)], dont_walk_probability=0.6)
UNSURE_GREEN = make_reading([(LOWER, GREEN)], walk_probability=0.5)
DARK = make_reading([], walk_probability=0.2)


def collect_lamps(*segments):
    """Each segment is a duration in seconds and a reading."""
    readings = [reading for duration_s, reading in segments for _ in range(round(duration_s * FPS))]
    evidence = HeadEvidence()
    lamps = []
    for index, reading in enumerate(readings):
        evidence, lamp = update_evidence(evidence, reading, index / FPS, HeadEvidenceConfig())
        lamps.append(lamp)
    return lamps


def test_green_lamp_directly_below_a_steady_red_figure_is_walk():
    lamps = collect_lamps((2, UNSURE_RED), (1, UNSURE_GREEN))
    assert lamps == [None] * 2 + ["dont_walk"] * 28 + [None] * 2 + ["walk"] * 13


@pytest.mark.parametrize(
    "segments",
    [
        [(2, UNSURE_GREEN)],
        [(0.6, UNSURE_RED), (2, UNSURE_GREEN)],
        [(2, UNSURE_RED), (0.8, DARK), (2, UNSURE_GREEN)],
        [(2, UNSURE_RED), (2, make_reading([((60, 77), GREEN)], 0.5, centre=(60, 66)))],
        [(2, UNSURE_RED), (2, make_reading([((76, 59), GREEN)], 0.5, centre=(74, 50)))],
        [(2, UNSURE_RED), (2, make_reading([(UPPER, RED), (LOWER, GREEN)], 0.5))],
        [(2, UNSURE_RED), (2, make_reading([(LOWER, GREEN)], 0.15))],
        [(2, UNSURE_RED), (2, make_reading([], 0.5))],
        [(2, make_reading([(UPPER, RED)], dont_walk_probability=0.3)), (2, UNSURE_GREEN)],
    ],
    ids=[
        "no red",
        "short red",
        "dark between",
        "third section of a vehicle light",
        "neighbouring head",
        "red still lit",
        "green disc",
        "no green lamp",
        "red disc",
    ],
)
def test_low_confidence_figure_is_not_walk_without_a_two_lamp_change(segments):
    assert "walk" not in collect_lamps(*segments)


def test_walk_ends_with_the_green_lamp_and_does_not_resume_after_a_gap():
    lamps = collect_lamps((2, UNSURE_RED), (1, UNSURE_GREEN), (0.8, DARK), (1, UNSURE_GREEN))
    assert lamps[3 * FPS - 1] == "walk"
    assert not any(lamps[3 * FPS :])


def test_walk_outlasts_an_illegible_figure_by_one_second_at_most():
    lamps = collect_lamps((2, UNSURE_RED), (1, UNSURE_GREEN), (2, make_reading([(LOWER, GREEN)], 0.02)))
    assert set(lamps[3 * FPS : 4 * FPS - 1]) == {"walk"}
    assert not any(lamps[4 * FPS + 1 :])
