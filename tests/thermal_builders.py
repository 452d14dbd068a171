"""Synthetic thermal images, and a fake `cv2.VideoCapture` for thermal cameras."""

import time

import cv2
import numpy as np

Y16_FOURCC = cv2.VideoWriter.fourcc(*"Y16 ")
USB_IDS = {"Lepton": "1e4e:0100", "Boson": "09cb:4007", "InfiRay": "0bda:5830", "webcam": "046d:0825"}


def make_thermal_scene(size=(320, 240)):
    """Return white-hot uint8 grey: a textured background with a warm person in the centre."""
    blocks = np.random.default_rng(0).integers(40, 110, (12, 16), np.uint8)
    grey = cv2.resize(blocks, (320, 240), interpolation=cv2.INTER_CUBIC)
    cv2.rectangle(grey, (150, 110, 20, 70), 190, -1)
    cv2.circle(grey, (160, 100), 8, 230, -1)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def make_raw_counts(grey, seed=0):
    return (29_000 + 8.0 * grey + np.random.default_rng(seed).normal(0, 3, grey.shape)).astype(np.uint16)


def make_stacked_words(grey):
    """Return a TC001's (384, 256) uint16 frame: a YUYV preview above counts of about 19,000, which is 24 degrees C."""
    preview = cv2.resize(grey, (256, 192), interpolation=cv2.INTER_AREA)
    return np.vstack([preview + np.uint16(0x8000), make_raw_counts(preview) - np.uint16(10_500)])


def make_stacked_image(grey):
    """Return the BGR image that a recorder stores for `make_stacked_words`."""
    return cv2.cvtColor(make_stacked_words(grey).view(np.uint8).reshape(384, 256, 2), cv2.COLOR_YUV2BGR_YUYV)


def compute_correlation(first_image, second_image):
    return np.corrcoef(first_image.ravel(), second_image.ravel())[0, 1]


class FakeVideoCapture:
    """`script` maps the index of a read to a noise seed, or to "noise", "timeout" or "unplugged".

    `telemetry` is "first" or "last". `raw` is whether the driver accepts Y16. With `flat`, it returns one row of bytes.
    """

    def __init__(self, make, size, telemetry=None, raw=True, flat=False, script=lambda index: index, interval_s=0):
        self.make = make
        self.size = size
        self.telemetry = telemetry
        self.raw = raw
        self.flat = flat
        self.script = script
        self.interval_s = interval_s
        self.read_index = -1
        self.opened = False
        self.properties = {}

    def open(self):
        self.opened = True
        self.properties = {cv2.CAP_PROP_CONVERT_RGB: 1}
        return self

    def isOpened(self):
        return self.opened

    def release(self):
        self.opened = False

    def set(self, key, value):
        is_accepted = key != cv2.CAP_PROP_FOURCC or (self.raw and self.make in ("Lepton", "Boson"))
        if is_accepted:
            self.properties[key] = value
        return is_accepted

    def get(self, key):
        return self.properties.get(key, 0)

    def read(self):
        self.read_index += 1
        action = self.script(self.read_index)
        time.sleep(0.6 if action == "timeout" else self.interval_s)
        if action in ("timeout", "unplugged"):
            return False, None
        grey = make_thermal_scene(self.size)
        if action == "noise":
            words = np.random.default_rng(self.read_index).integers(0, 65535, grey.shape, np.uint16)
        else:
            words = make_raw_counts(grey, seed=action)
        if self.make == "InfiRay":  # It stacks a YUYV image above the counts.
            stacked_words = np.vstack([grey + np.uint16(0x8000), words])
            grey = np.vstack([grey, words.astype(np.uint8)])
            words = stacked_words
        if self.telemetry:
            words = self._add_telemetry_rows(words)
            grey = self._add_telemetry_rows(grey)
        if self.properties[cv2.CAP_PROP_CONVERT_RGB]:
            return True, cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        if self.get(cv2.CAP_PROP_FOURCC) != Y16_FOURCC:
            words = words if self.make == "InfiRay" else grey + np.uint16(0x8000)
            words = words.view(np.uint8).reshape(*grey.shape, 2)
        return True, words.view(np.uint8).reshape(1, -1) if self.flat else words

    def _add_telemetry_rows(self, pixels):
        rows = np.zeros((2, self.size[0]), np.uint16)
        rows[0, 20] = self.read_index
        rows = rows.astype(pixels.dtype)
        return np.vstack([pixels, rows] if self.telemetry == "last" else [rows, pixels])
