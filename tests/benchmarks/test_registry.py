import dataclasses
import importlib.util
import inspect
import pkgutil
import subprocess
import sys

import pytest

from wearable_bench.registry import BENCHMARKS

LIST_IMPORTED_MODULES = """
import contextlib, sys
from wearable.cli import main
with contextlib.suppress(SystemExit):
    main(["bench", "--help"])
print(*sys.modules, file=sys.stderr)
"""
JSON_KEYS = {
    "resource_usage:TimingSummary": "median_ms p95_ms mean_ms",
    "live.faults:FaultResult": "fault heard_s felt_s withdrawn_s recovered_s ended_s said problems",
    "live.footprint:FootprintReport": """first_cue_s peak_mb threads walked_cpu_s_per_minute stood_cpu_s_per_minute
        idle_cpu_percent busiest_idle_thread_percent machine_idle_percent""",
    "live.soak:SoakReport": """minutes memory_mb_by_lap peak_mb threads_by_lap open_files_by_lap frames
        age_p95_ms_by_lap age_median_ms age_p99_ms age_longest_ms cues cues_logged sounds sounds_cut_off sounds_unheard
        laps_with flight_mb flight_steps flight_steps_differing machine_idle_percent""",
    "live.sound:SoundReport": """busy_processes given heard in_order sides wrong_side damaged gaps seconds hush_ms
        cut_in_ms""",
    "performance.scaling.command:ScalingResult": "case unit sizes cpu_s peak_mb growth faster_than_input",
    "performance.speed.results:PipelineResult": """model width height threads frames stages detector whole rest_percent
        cpu_ms peak_mb process_threads""",
    "performance.speed.results:DetectorResult": "name kind trained time cpu_ms fault ap50",
    "performance.speed.results:SpeedUp": "model over peer times",
    "performance.speed.results:SpeedReport": """machine versions source pipelines race speed_ups missing scored_on
        format""",
    "roadside.controller:ControllerMetrics": """success_pct latency_s real_success_pct walking_extension_s
        visual_extension_s burden_extension_s""",
    "roadside.sumo_signal:SimulationResult": """timing people caught slow_people slow_caught vehicles vehicle_delay_s
        mean_green_s longest_green_s""",
}


def skip_without_sumo(target):
    if ("closed_loop" in target or "sumo" in target) and not importlib.util.find_spec("sumo"):
        pytest.skip("needs the sumo extra")


@pytest.mark.parametrize("benchmark", BENCHMARKS, ids=lambda benchmark: benchmark.name)
def test_target_resolves_and_accepts_its_options(benchmark):
    skip_without_sumo(benchmark.target)
    parameter_names = inspect.signature(pkgutil.resolve_name(benchmark.target)).parameters.keys()
    # `config` lets a script sweep the guidance thresholds, and has no option.
    assert parameter_names - {"config"} == {option.parameter_name for option in benchmark.options if option.is_used}


@pytest.mark.parametrize(("target", "expected_keys"), JSON_KEYS.items(), ids=JSON_KEYS)
def test_published_json_keys_are_still_field_names(target, expected_keys):
    skip_without_sumo(target)
    field_names = {field.name for field in dataclasses.fields(pkgutil.resolve_name(f"wearable_bench.{target}"))}
    assert field_names >= set(expected_keys.split())


def test_help_lists_every_benchmark_without_importing_any():
    process = subprocess.run([sys.executable, "-c", LIST_IMPORTED_MODULES], capture_output=True, text=True, check=True)
    assert {benchmark.name for benchmark in BENCHMARKS} <= set(process.stdout.split())
    module_names = process.stderr.split()
    assert {name for name in module_names if name.startswith("wearable_bench.")} == {"wearable_bench.registry"}
    assert not {"numpy", "cv2", "torch"} & set(module_names)


def test_missing_data_path_is_a_usage_error(run_cli, tmp_path):
    run_cli("bench", "stages").assert_usage_error("needs the path of a video")
    run_cli("bench", "kitti", tmp_path / "missing").assert_usage_error("needs the path", "KITTI")


def test_common_option_is_accepted_by_a_benchmark_that_does_not_use_it(run_cli):
    result = run_cli("bench", "crossings", "--count", 1, "--model", "lowlight")
    assert result.status == 0
    assert "all: 1 scenes" in result.out
