"""Earcons (short identifying tones) and haptic patterns."""

from functools import cache

import numpy as np

from wearable.feedback.samples import SAMPLE_RATE
from wearable.messages import FloatArray

# Name -> (amplitude, notes). A note is (frequency in Hz, duration in seconds); frequency 0 is a rest.
_EARCONS: dict[str, tuple[float, tuple[tuple[float, float], ...]]] = {
    "notice": (0.35, ((660, 0.16),)),
    "urgent": (0.9, ((1320, 0.055), (0, 0.02), (1320, 0.055), (0, 0.02), (1320, 0.055))),
    "fault": (0.7, ((587, 0.16), (440, 0.16), (311, 0.22))),
    "ready": (0.4, ((392, 0.16), (523, 0.16), (784, 0.22))),
    "heartbeat": (0.12, ((440, 0.06),)),
    "answer": (0.25, ((988, 0.06), (0, 0.04), (784, 0.06), (0, 0.04))),
    "shutter": (0.2, ((2093, 0.025), (0, 0.03), (1568, 0.025))),
    "walk_started": (0.7, ((880, 0.07), (1109, 0.07), (1319, 0.07), (1760, 0.07)) * 2),
    "walk_already_on": (0.4, ((523, 0.2), (0, 0.08), (523, 0.2))),
    "dont_walk": (0.5, ((262, 0.5),)),
    "flashing": (0.5, ((349, 0.08), (0, 0.06)) * 3 + ((349, 0.08),)),
    "signal_lost": (0.45, ((494, 0.12), (247, 0.3))),
    "waiting": (0.15, ((262, 0.05),)),
    "walking": (0.12, ((1109, 0.04),)),
    "crosswalk": (0.35, ((740, 0.1), (554, 0.1), (740, 0.1))),
}

HAPTIC_PATTERNS: dict[str, tuple[float, ...]] = {
    "notice": (0.2,),
    "urgent": (0.09, 0.06) * 5 + (0.09,),
    "walk_started": (0.12, 0.1, 0.12, 0.1, 0.55),
    "waiting": (0.06, 0.2, 0.06),
    "fault": (0.6, 0.25, 0.6),
}
"""Alternating motor on and off durations in seconds, starting with on."""


@cache
def synthesize_earcon(name: str) -> FloatArray:
    """Return mono float32 samples at SAMPLE_RATE."""
    amplitude, notes = _EARCONS[name]
    segments = []
    for frequency_hz, duration_s in notes:
        t = np.arange(round(duration_s * SAMPLE_RATE)) / SAMPLE_RATE
        envelope = np.minimum(t / 0.004, (duration_s - t) / 0.02).clip(0, 1)
        # Harmonics make a tone easier to localise, and audible through bone conduction.
        waveform = sum(np.sin(2 * np.pi * frequency_hz * harmonic * t) / harmonic**2 for harmonic in (1, 2, 3))
        segments.append(envelope * waveform / 1.2)
    return np.asarray(amplitude * np.concatenate(segments), np.float32)
