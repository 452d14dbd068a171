"""`wearable bench sumo`: pedestrians caught on the crossing, and vehicle delay, under fixed and adaptive timing."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from wearable.errors import UserError
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.outputs import DRAWN_IMAGE_TAG, PNG_IMAGE, check_outputs
from wearable.roadside.groups import MOBILITY_CLASSES
from wearable_bench.roadside.sumo_network import build_scenario
from wearable_bench.roadside.sumo_signal import GREEN_S, SimulationResult, TimingPlan, run_simulation

TIMING_PLANS = (
    TimingPlan(f"Fixed, {GREEN_S} s"),
    TimingPlan(f"Fixed, {GREEN_S + 2} s", fixed_extension_s=2),
    TimingPlan(f"Fixed, {GREEN_S + 8} s", fixed_extension_s=8),
    TimingPlan("Controller, mobility classes", detector_classes=("person", *MOBILITY_CLASSES)),
    TimingPlan("Controller, anyone", detector_classes=("person",)),
)


def run_benchmark(minutes: int, seed: int, plot_path: Path, as_json: bool) -> None:
    if plot_path.suffix.lower() != ".png":
        raise UserError(f"The plot {plot_path} must end in .png. Rename it.")
    check_outputs([(plot_path, PNG_IMAGE)])
    results = []
    with atomic_write(plot_path) as temporary_path, tempfile.TemporaryDirectory() as directory:
        scenario = build_scenario(Path(directory), 60 * minutes, seed)
        for plan in TIMING_PLANS:
            result = run_simulation(scenario, plan, seed)
            results.append(result)
            print(json.dumps(asdict(result)) if as_json else _format_text(result), flush=True)
        figure = _plot_results(results, f"Simulated in SUMO: {minutes} minutes of traffic")
        with wrap_write_errors(plot_path):
            figure.savefig(temporary_path, format="png", dpi=90, metadata={"Comment": DRAWN_IMAGE_TAG})
    if not as_json:
        print(f"Wrote {plot_path}.")


def _format_text(result: SimulationResult) -> str:
    return (
        f"Simulated. {result.timing}: {result.caught} of {result.people} people caught on the crossing, among them "
        f"{result.slow_caught} of {result.slow_people} with a mobility restriction; vehicle delay "
        f"{result.vehicle_delay_s:.1f} s; mean green {result.mean_green_s:.1f} s."
    )


def _plot_results(results: Sequence[SimulationResult], title: str) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    figure.suptitle(title)
    caught_axes, delay_axes = figure.subplots(1, 2, sharey=True)
    plan_names = [result.timing for result in results]

    slow_counts = [result.slow_caught for result in results]
    other_counts = [result.caught - result.slow_caught for result in results]
    caught_axes.barh(plan_names, slow_counts, color="#1f4e79", label="with a mobility restriction")
    caught_bars = caught_axes.barh(plan_names, other_counts, left=slow_counts, color="#b4cde4", label="others")
    caught_axes.bar_label(caught_bars, [str(result.caught) for result in results], padding=3)
    caught_axes.set_xlabel(f"People caught at the end of green, of {results[0].people}")
    caught_axes.set_xlim(0, 1.15 * max(1, *(result.caught for result in results)))
    caught_axes.invert_yaxis()
    caught_axes.legend(loc="lower right", frameon=False)

    delay_bars = delay_axes.barh(plan_names, [result.vehicle_delay_s for result in results], color="#777777")
    delay_axes.bar_label(delay_bars, fmt="%.1f", padding=3)
    delay_axes.set_xlabel("Mean vehicle delay, s")
    delay_axes.margins(x=0.15)
    return figure
