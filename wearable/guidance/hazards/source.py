"""The interface between the engine and whatever finds hazards."""

from typing import Protocol

from wearable.messages import Hazard, Observation


class HazardSource(Protocol):
    """Turns observations into hazards.

    A source takes its hazard ids from the engine's shared `IdAllocator`, and may read the shared `HeadPoseEstimator`.
    A hazard must keep its id for as long as it lasts, because each id is announced once per warning level.
    """

    def update(self, observation: Observation) -> None:
        """Process a new frame from any camera. Repeated frames are not passed."""

    def get_hazards(self, now: float) -> list[Hazard]:
        """Return the hazards extrapolated to `now`; none if the latest frame is too old to be trusted."""

    def get_frame_hazards(self, observation: Observation) -> list[Hazard]:
        """Return the hazards to draw on the latest `observation`, with their boxes in its image."""
