"""The walkway mask and map on the annotated video."""

import numpy as np
import pytest
from walkway_builders import PlanWalker, make_pole

from wearable.recording.walkway_overlay import draw_walkway, make_walkway_overlay
from wearable.walkway_messages import SurfaceClass

OBSTACLE_COLOUR = (60, 60, 255)


def make_overlay():
    mask = np.full((80, 104), SurfaceClass.SKY, np.uint8)
    mask[40:] = SurfaceClass.SIDEWALK
    return make_walkway_overlay(mask, PlanWalker([make_pole(0.0, 9.0)]).walk(4.4).engine)


def test_ground_is_tinted_and_the_pole_is_halfway_up_the_map():
    image = np.full((480, 640, 3), 100, np.uint8)
    annotated_image = draw_walkway(image, make_overlay())
    assert (image == 100).all()
    assert (annotated_image[100, 100] == 100).all()
    assert annotated_image[400, 100].argmax() == 1
    rows, columns = np.nonzero((annotated_image == OBSTACLE_COLOUR).all(axis=2))
    assert rows.mean() == pytest.approx(128, abs=12)
    assert columns.min() > 580


@pytest.mark.parametrize("shape", [(32, 640, 3), (640, 160, 3), (160, 160, 3)])
def test_image_of_any_shape_keeps_its_shape(shape):
    assert draw_walkway(np.zeros(shape, np.uint8), make_overlay()).shape == shape
