"""Builds the SUMO input: a four-lane street with one signalled crossing, and its vehicle and pedestrian demand."""

import math
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sumo

from wearable.roadside.groups import MOBILITY_CLASSES, MobilityGroup


class _Population(NamedTuple):
    group: MobilityGroup | None
    """None for pedestrians without a mobility restriction."""
    fraction: float
    mean_speed_m_s: float
    speed_std_m_s: float


SIGNAL_ID = "middle"
_VEHICLES_PER_H = 700
"""In each direction."""
_PEDESTRIANS_PER_H = 240
_MIN_WALKING_SPEED_M_S = 0.4
_POPULATIONS = (
    _Population(group=None, fraction=0.85, mean_speed_m_s=1.35, speed_std_m_s=0.15),
    _Population(group="walking", fraction=0.05, mean_speed_m_s=0.85, speed_std_m_s=0.1),
    _Population(group="visual", fraction=0.03, mean_speed_m_s=0.8, speed_std_m_s=0.1),
    _Population(group="burden", fraction=0.07, mean_speed_m_s=1.1, speed_std_m_s=0.1),
)
"""All values are assumptions, not measurements."""
_EDGES_XML = "".join(
    f'<edge id="{source}-{target}" from="{source}" to="{target}" numLanes="2" speed="13.9" sidewalkWidth="3"/>'
    for end_node in ("west", "east")
    for source, target in ((end_node, SIGNAL_ID), (SIGNAL_ID, end_node))
)
_NETCONVERT_INPUTS = {
    "node": f"""<nodes><node id="west" x="-250" y="0"/><node id="east" x="250" y="0"/>
        <node id="{SIGNAL_ID}" x="0" y="0" type="traffic_light"/></nodes>""",
    "edge": f"<edges>{_EDGES_XML}</edges>",
    "connection": f"""<connections>
        <crossing node="{SIGNAL_ID}" edges="west-{SIGNAL_ID} {SIGNAL_ID}-west" width="4"/></connections>""",
}
_PEDESTRIAN_TYPE_XML = '<vType id="walker" vClass="pedestrian" desiredMaxSpeed="1" speedDev="0"/>'
type _Trip = tuple[float, str]
"""A departure time and its XML element."""


@dataclass(frozen=True)
class SumoScenario:
    network_path: Path
    routes_path: Path
    pedestrian_labels: list[str]
    """Each pedestrian's true class, indexed by their SUMO id."""


def get_sumo_executable(name: str) -> str:
    return str(Path(sumo.SUMO_HOME) / "bin" / name)


def build_scenario(directory: Path, duration_s: float, seed: int) -> SumoScenario:
    """Write the network and the routes into `directory`."""
    network_path = _write_network(directory)
    rng = np.random.default_rng(seed)
    vehicle_trips = _sample_vehicle_trips(duration_s, rng)
    pedestrian_trips, pedestrian_labels = _sample_pedestrian_trips(duration_s, rng)
    elements = [element for _, element in sorted(vehicle_trips + pedestrian_trips)]
    routes_path = directory / "street.rou.xml"
    routes_path.write_text("\n".join(["<routes>", _PEDESTRIAN_TYPE_XML, *elements, "</routes>"]))
    return SumoScenario(network_path, routes_path, pedestrian_labels)


def _write_network(directory: Path) -> Path:
    network_path = directory / "street.net.xml"
    options = ["--no-turnarounds", "--offset.disable-normalization", "--xml-validation=never"]
    for kind, xml in _NETCONVERT_INPUTS.items():
        input_path = directory / f"{kind}.xml"
        input_path.write_text(xml)
        options.append(f"--{kind}-files={input_path}")
    command = [get_sumo_executable("netconvert"), f"--output-file={network_path}", *options]
    subprocess.run(command, check=True, capture_output=True)
    return network_path


def _sample_departure_times(rate_per_h: float, duration_s: float, rng: np.random.Generator) -> list[float]:
    return sorted(rng.uniform(0, duration_s, math.ceil(rate_per_h * duration_s / 3600)).round(1).tolist())


def _sample_vehicle_trips(duration_s: float, rng: np.random.Generator) -> list[_Trip]:
    trips = []
    for origin, destination in (("west", "east"), ("east", "west")):
        route = f'from="{origin}-{SIGNAL_ID}" to="{SIGNAL_ID}-{destination}" departLane="free" departSpeed="max"'
        for index, t in enumerate(_sample_departure_times(_VEHICLES_PER_H, duration_s, rng)):
            trips.append((t, f'<trip id="{origin}{index}" depart="{t}" {route}/>'))
    return trips


def _sample_pedestrian_trips(duration_s: float, rng: np.random.Generator) -> tuple[list[_Trip], list[str]]:
    """Return the trips, and each pedestrian's true class."""
    # Pavements run along the edges. Each trip starts and ends 10 m west of the crossing, on opposite sides.
    endpoints = [(f"west-{SIGNAL_ID}", "-10"), (f"{SIGNAL_ID}-west", "10")]
    fractions = [population.fraction for population in _POPULATIONS]
    trips = []
    labels = []
    for index, t in enumerate(_sample_departure_times(_PEDESTRIANS_PER_H, duration_s, rng)):
        population = _POPULATIONS[rng.choice(len(_POPULATIONS), p=fractions)]
        class_names = [name for name, group in MOBILITY_CLASSES.items() if group == population.group]
        labels.append(str(rng.choice(class_names or ["person"])))
        (start_edge, start_m), (end_edge, end_m) = rng.permutation(endpoints)
        speed_m_s = max(rng.normal(population.mean_speed_m_s, population.speed_std_m_s), _MIN_WALKING_SPEED_M_S)
        element = (
            f'<person id="{index}" depart="{t}" departPos="{start_m}" type="walker" speedFactor="{speed_m_s:.3f}">'
            f'<walk from="{start_edge}" to="{end_edge}" arrivalPos="{end_m}"/></person>'
        )
        trips.append((t, element))
    return trips, labels
