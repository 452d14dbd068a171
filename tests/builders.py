"""Builders of small test inputs: images, videos, datasets and simulated observations."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np

from wearable.config import Settings
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE, render_frame
from wearable.demo.street import Street
from wearable.geometry.rotations import make_rotation_matrix
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Detections, Hazard, Observation, WarningLevel


def render_street_image(t=10.0):
    rng = np.random.default_rng(0)
    return render_frame(Street(rng), t, rng)


def write_video(path, frames, codec="h264", **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=15)
        context = stream.codec_context
        context.height, context.width = frames[0].image.shape[:2]
        context.bit_rate = 4_000_000
        context.time_base = Fraction(1, 1000) if codec == "h264" else Fraction(1, 15)
        for frame in frames:
            encoded = av.VideoFrame.from_ndarray(frame.image, format="bgr24")
            encoded.pts = round(frame.t / context.time_base)
            container.mux(stream.encode(encoded))
        container.mux(stream.encode(None))
    return path


def read_events(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def project_box(x, z, yaw=0.0, height=1.7, width=0.5):
    """Return x1, y1, x2, y2 of an upright object on the ground, or None if it is out of view.

    `x` (right), `z` (forward), `height` and `width` are in metres. The camera is 1.6 m up, turned by `yaw` radians.
    """
    outline = np.array(
        [(x - width / 2, 1.6 - height / 2, z), (x, 1.6 - height, z), (x + width / 2, 1.6 - height / 2, z), (x, 1.6, z)]
    )
    camera_points = outline @ make_rotation_matrix(yaw, 0, 0)
    if camera_points[:, 2].min() < 0.3:
        return None
    pixels = FOCAL_PX * camera_points[:, :2] / camera_points[:, 2:] + np.array(FRAME_SIZE) / 2
    box = np.array([pixels[0, 0], pixels[1, 1], pixels[2, 0], pixels[3, 1]]).clip(0, FRAME_SIZE * 2)
    return box if (box[2:] - box[:2]).min() > 4 else None


def make_observation(t, objects=(), **fields):
    """`objects` are (label, box) pairs. Those whose box is None are omitted."""
    objects = [(label, box) for label, box in objects if box is not None]
    boxes = np.array([box for _, box in objects], float).reshape(-1, 4)
    detections = Detections(boxes, np.full(len(objects), 0.85), tuple(label for label, _ in objects))
    return Observation(t, FRAME_SIZE, FOCAL_PX, detections, **fields)


def simulate_scene(duration_s, *actors, yaw=lambda t: 0.0, fps=15):
    """Yield observations. Each actor is (label, position[, height, width]), where position maps t to (x, z)."""
    for index in range(round(duration_s * fps)):
        t = index / fps
        objects = [(label, project_box(*position(t), yaw(t), *size)) for label, position, *size in actors]
        yield make_observation(t, objects, rotation_rad=(0.0, yaw(t) - yaw(t - 1 / fps), 0.0))


def make_guidance_engine(**options):
    return GuidanceEngine(Settings(), lambda cue: 1.5 if cue.key == "notice" else 0.9, **options)


def collect_cues(observations):
    engine = make_guidance_engine()
    return [cue for observation in observations for cue in engine.step(observation.t, observation)]


def make_hazard(track=1, level=WarningLevel.NOTICE, **fields):
    defaults = {
        "label": "person",
        "box": None,
        "bearing_deg": 0.0,
        "distance_m": 6.0,
        "ttc_s": 3.0,
        "clearance_m": 0.0,
        "closing_speed_m_s": 0.0,
        "direction": "ahead",
        "is_fast": False,
        "is_on_collision_course": True,
    }
    return Hazard(hazard_id=track, level=level, **defaults | fields)


def write_dataset(directory, splits=(("train", 6), ("val", 2)), names=("person",)):
    """Write a YOLO dataset of small rendered images, each with the same label, and return its data.yaml."""
    image = cv2.resize(render_street_image(), (160, 120), interpolation=cv2.INTER_AREA)
    for split, image_count in splits:
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True)
        for index in range(image_count):
            cv2.imwrite(str(directory / "images" / split / f"{index}.png"), image)
            (directory / "labels" / split / f"{index}.txt").write_text("0 0.5 0.7 0.1 0.4\n")
    entries = "".join(f"{split}: images/{split}\n" for split, _ in splits)
    (directory / "data.yaml").write_text(f"{entries}names: {list(names)}\n")
    return directory / "data.yaml"
