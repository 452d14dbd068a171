"""Runs SUMO with a signal that follows the real controller, which observes pedestrians through simulated cameras."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from xml.etree import ElementTree

import traci

from wearable.roadside.controller import CrossingController
from wearable.roadside.groups import map_classes_to_groups
from wearable.roadside.messages import CameraResult, PhaseUpdate
from wearable.roadside.site import ExtensionRules
from wearable_bench.roadside.pole_cameras import (
    MissModel,
    PositionedPedestrian,
    SimulatedPedestrian,
    make_crossing_config,
    simulate_detections,
)
from wearable_bench.roadside.sumo_network import SIGNAL_ID, SumoScenario, get_sumo_executable

STEPS_PER_S = 10
"""Also each camera's frame rate, which is close to what one core achieves with eight cameras."""
GREEN_S = 14
"""Enough to enter at the end of _ENTRY_S and cross at 1.2 m/s."""
_ENTRY_S = 3
"""Pedestrians start to cross only in this first part of green."""
_VEHICLE_GREEN_S = 30
_AMBER_S = 3
_ALL_RED_S = 2
_CROSSING_EDGE_ID = f":{SIGNAL_ID}_c0"


@dataclass(frozen=True)
class TimingPlan:
    name: str
    fixed_extension_s: int = 0
    detector_classes: tuple[str, ...] = ()
    """The classes of the controller's model. Empty for fixed timing."""

    @property
    def is_adaptive(self) -> bool:
        return bool(self.detector_classes)


@dataclass(frozen=True)
class SimulationResult:
    """The field names are JSON keys."""

    timing: str
    people: int
    caught: int
    """The number of pedestrians who were still on the crossing at the end of green."""
    slow_people: int
    slow_caught: int
    vehicles: int
    vehicle_delay_s: float
    mean_green_s: float
    longest_green_s: int


class _TrafficSignal:
    """Drives the signal through TraCI. SUMO's link states are "G" (green), "y" (amber) and "r" (red)."""

    def __init__(self, scenario: SumoScenario, plan: TimingPlan, seed: int) -> None:
        self._scenario = scenario
        self._plan = plan
        self._seed = seed
        self._controller = CrossingController(
            make_crossing_config(GREEN_S), ExtensionRules(), map_classes_to_groups(plan.detector_classes)
        )
        self._pedestrians: dict[str, SimulatedPedestrian] = {}
        self._link_count = len(traci.trafficlight.getRedYellowGreenState(SIGNAL_ID))
        (self._centre_x, start_y), (_, end_y) = traci.lane.getShape(f"{_CROSSING_EDGE_ID}_0")
        self._kerb_y = min(start_y, end_y)
        self._t = 0
        self.caught_person_ids: set[str] = set()

    def run_cycle(self) -> int:
        """Run one signal cycle, and return the duration of its pedestrian green in seconds."""
        for vehicle_state, duration_s in (("G", _VEHICLE_GREEN_S), ("y", _AMBER_S), ("r", _ALL_RED_S)):
            self._set_state(vehicle_state, pedestrian_state="r")
            self._advance_simulation(duration_s)
        for t in (self._t - 1, self._t):
            self._controller.update_phase(PhaseUpdate(t, green=False))
        green_s = 0
        while green_s < GREEN_S + self._get_extension_s():
            self._set_state(vehicle_state="r", pedestrian_state="G" if green_s < _ENTRY_S else "r")
            if self._plan.is_adaptive:
                self._advance_one_second_with_cameras()
            else:
                self._advance_simulation(1)
            green_s += 1
        self.caught_person_ids.update(traci.edge.getLastStepPersonIDs(_CROSSING_EDGE_ID))
        self._set_state(vehicle_state="r", pedestrian_state="r")
        self._advance_simulation(_ALL_RED_S)
        return green_s

    def _get_extension_s(self) -> int:
        if self._plan.is_adaptive:
            return self._controller.compute_request(self._t).extend_s
        return self._plan.fixed_extension_s

    def _set_state(self, vehicle_state: str, pedestrian_state: str) -> None:
        traci.trafficlight.setRedYellowGreenState(SIGNAL_ID, vehicle_state * (self._link_count - 1) + pedestrian_state)

    def _advance_simulation(self, duration_s: int) -> None:
        self._t += duration_s
        traci.simulationStep(float(self._t))

    def _advance_one_second_with_cameras(self) -> None:
        for step_index in range(STEPS_PER_S):
            t = self._t + step_index / STEPS_PER_S
            pedestrians = list(self._locate_pedestrians(t))
            self._controller.update_phase(PhaseUpdate(t, green=True))
            for camera_index in (0, 1):
                detections = simulate_detections(camera_index, t, pedestrians)
                self._controller.update_camera(camera_index, CameraResult(t, detections))
            self._controller.compute_request(t)
            traci.simulationStep()
        self._t += 1

    def _locate_pedestrians(self, t: float) -> Iterator[PositionedPedestrian]:
        for person_id in traci.person.getIDList():
            if person_id not in self._pedestrians:
                true_label = self._scenario.pedestrian_labels[int(person_id)]
                label = true_label if true_label in self._plan.detector_classes else "person"
                self._pedestrians[person_id] = SimulatedPedestrian(label, MissModel(), (self._seed, int(person_id)), t)
            x, y = traci.person.getPosition(person_id)
            yield self._pedestrians[person_id], y - self._kerb_y, x - self._centre_x


def run_simulation(scenario: SumoScenario, plan: TimingPlan, seed: int) -> SimulationResult:
    """Run until every trip has ended, so that all plans are scored on the same pedestrians and vehicles."""
    trips_path = scenario.network_path.with_name("trips.xml")
    options = {
        "net-file": scenario.network_path,
        "route-files": scenario.routes_path,
        "tripinfo-output": trips_path,
        "seed": seed % 2**31,
        "step-length": 1 / STEPS_PER_S,
        "default.action-step-length": 1,
        "xml-validation": "never",
        "no-step-log": "true",
        "no-warnings": "true",
        "pedestrian.model": "striping",
    }
    with contextlib.redirect_stdout(io.StringIO()):  # TraCI prints each connection attempt.
        traci.start([get_sumo_executable("sumo"), *(f"--{name}={value}" for name, value in options.items())])
    green_durations_s = []
    try:
        signal = _TrafficSignal(scenario, plan, seed)
        while traci.simulation.getMinExpectedNumber():
            green_durations_s.append(signal.run_cycle())
    finally:
        traci.close()
    trips = ElementTree.parse(trips_path).getroot()
    delays_s = [float(trip.attrib["timeLoss"]) + float(trip.attrib["departDelay"]) for trip in trips.iter("tripinfo")]
    person_ids = {person.attrib["id"] for person in trips.iter("personinfo")}
    slow_ids = {person_id for person_id in person_ids if scenario.pedestrian_labels[int(person_id)] != "person"}
    return SimulationResult(
        timing=plan.name,
        people=len(person_ids),
        caught=len(signal.caught_person_ids),
        slow_people=len(slow_ids),
        slow_caught=len(signal.caught_person_ids & slow_ids),
        vehicles=len(delays_s),
        vehicle_delay_s=round(fmean(delays_s), 2),
        mean_green_s=round(fmean(green_durations_s), 2),
        longest_green_s=max(green_durations_s),
    )
