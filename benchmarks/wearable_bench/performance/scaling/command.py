"""Runs each case at three input sizes, and checks that its cost grows at most linearly."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from wearable.errors import UserError
from wearable_bench.performance.scaling.cases import CASES, ScalingCase
from wearable_bench.performance.scaling.workloads import ResourceCost, measure_workload
from wearable_bench.resource_usage import run_in_fresh_process

_MAX_GROWTH_RATIO = 1.5
_NOISE_FRACTION = 0.1
"""Cost differences below this fraction of the smallest run's cost are measurement noise."""


@dataclass(frozen=True)
class ScalingResult:
    """The field names are JSON keys."""

    case: str
    unit: str
    sizes: tuple[int, int, int]
    cpu_s: list[float]
    peak_mb: list[float | None]
    growth: dict[str, float]
    """The growth ratio of "time" and, where it can be measured, of "memory"."""
    faster_than_input: list[str]
    """The keys of `growth` that exceed _MAX_GROWTH_RATIO."""


def compute_growth_ratio(sizes: Sequence[int], costs: Sequence[float]) -> float:
    """Return the marginal cost up to the largest size divided by that up to the typical size. Linear growth is 1.

    Both are relative to the smallest run, because a constant start-up cost would otherwise hide quadratic growth.
    """
    typical_marginal_cost = max(costs[1] - costs[0], _NOISE_FRACTION * costs[0]) / (sizes[1] - sizes[0])
    return max(costs[2] - costs[0], 0) / (sizes[2] - sizes[0]) / typical_marginal_cost


def run_benchmark(names: list[str], scale: float, as_json: bool) -> int:
    """Return 1 if a case fails or grows superlinearly, otherwise 0."""
    if unknown_names := [name for name in names if name not in CASES]:
        raise UserError(f"There is no case {unknown_names[0]}. Give any of: {', '.join(CASES)}.")
    exit_status = 0
    for name in names or CASES:
        try:
            result = _measure_case(name, scale)
        except UserError as error:
            exit_status = 1
            print(json.dumps({"case": name, "error": str(error)}) if as_json else f"{name}: not measured. {error}")
            continue
        if result.faster_than_input:
            exit_status = 1
        print(json.dumps(asdict(result)) if as_json else _format_text(result), flush=True)
    return exit_status


def _measure_case(name: str, scale: float) -> ScalingResult:
    case = CASES[name]
    typical_size = max(round(scale * case.typical_size), 2 * case.min_size)
    sizes = (case.min_size, typical_size, 10 * typical_size)
    # The first start has cold caches, and both ratios depend on the smallest run, so take the better of two.
    smallest_cost = min((_measure_cost(case, case.min_size) for _ in range(2)), key=lambda cost: cost.cpu_s)
    costs = [smallest_cost, *(_measure_cost(case, size) for size in sizes[1:])]
    cpu_s = [cost.cpu_s for cost in costs]
    growth = {"time": compute_growth_ratio(sizes, cpu_s)}
    if peaks_mb := [cost.peak_mb for cost in costs if cost.peak_mb is not None]:
        growth["memory"] = compute_growth_ratio(sizes, peaks_mb)
    return ScalingResult(
        case=name,
        unit=case.unit,
        sizes=sizes,
        cpu_s=cpu_s,
        peak_mb=[cost.peak_mb for cost in costs],
        growth=growth,
        faster_than_input=[resource for resource, ratio in growth.items() if ratio > _MAX_GROWTH_RATIO],
    )


def _measure_cost(case: ScalingCase, size: int) -> ResourceCost:
    with tempfile.TemporaryDirectory() as directory:
        return run_in_fresh_process(partial(measure_workload, case.prepare_workload(Path(directory), size)))


def _format_text(result: ScalingResult) -> str:
    memory = f" Peak memory {_format_triple(result.peak_mb, '.0f')} MB." if "memory" in result.growth else ""
    return (
        f"{result.case}, {_format_triple(result.sizes, 'd')} {result.unit}: "
        f"CPU {_format_triple(result.cpu_s, '.1f')} s.{memory} "
        f"Growing faster than the input: {' and '.join(result.faster_than_input) or 'nothing'}."
    )


def _format_triple(values: Sequence[object], format_spec: str) -> str:
    return "{}, {} and {}".format(*(format(value, format_spec) for value in values))
