import re
import time

from wearable.vision.inference.detector import Detector
from wearable_bench.performance.stages import time_stages


def test_report_has_a_median_for_each_stage_group(run_cli, passerby_video):
    assert len(re.findall(r"median [\d.]+ ms", run_cli("bench", "stages", passerby_video).out)) == 3


def test_every_instrumented_vision_and_guidance_function_is_called(walk_frames):
    timings = time_stages(walk_frames[:4], Detector())
    uncalled_stages = {stage for stage, times_s in timings.self_times_s.items() if not times_s.any()}
    assert uncalled_stages <= {"Sound"}
    assert "Walkway" in timings.self_times_s


def test_time_is_attributed_to_the_innermost_stage_and_patches_are_removed(walk_frames, monkeypatch):
    detector = Detector()
    original_network = Detector.network
    now = 0.0

    def run_network_for_one_second(*args):
        nonlocal now
        now += 1
        return original_network(*args)

    monkeypatch.setattr(time, "perf_counter", lambda: now)
    monkeypatch.setattr(Detector, "network", run_network_for_one_second)
    self_times_s = time_stages(walk_frames[:2], detector).self_times_s
    assert {stage: times_s.tolist() for stage, times_s in self_times_s.items() if times_s.any()} == {"Network": [1, 1]}
    assert Detector.network is run_network_for_one_second
