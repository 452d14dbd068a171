"""The tunable thresholds of guidance. They are not user settings: benchmarks sweep them with `dataclasses.replace`."""

from dataclasses import dataclass, field

from wearable.guidance.crossing.crosswalk_announcer import CrosswalkConfig
from wearable.guidance.crossing.signal_announcer import SignalAnnouncerConfig
from wearable.guidance.hazards.announcer import HazardAnnouncerConfig
from wearable.guidance.hazards.crowd import CrowdConfig
from wearable.guidance.hazards.estimator import HazardConfig


@dataclass(frozen=True, kw_only=True)
class GuidanceConfig:
    hazards: HazardConfig = field(default_factory=HazardConfig)
    hazard_announcer: HazardAnnouncerConfig = field(default_factory=HazardAnnouncerConfig)
    crowd: CrowdConfig = field(default_factory=CrowdConfig)
    signal_announcer: SignalAnnouncerConfig = field(default_factory=SignalAnnouncerConfig)
    crosswalk: CrosswalkConfig = field(default_factory=CrosswalkConfig)
