"""`wearable bench profiles`: the effect of each profile, and of a voice's speech rate, on the same street scenes."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from wearable.config import Profile, Settings, SpeechSettings
from wearable.feedback.renderer import CueRenderer
from wearable_bench.guidance.scenarios import count_timely_warnings, simulate_scenario
from wearable_bench.simulation.street_scenes import DURATION_S


def run_benchmark(voice_pack_path: Path | None, count: int, seed: int) -> Iterator[str]:
    speech_settings = SpeechSettings(voice=str(voice_pack_path or "en"))
    minutes = count * DURATION_S / 60
    for profile in get_args(Profile):
        renderer = CueRenderer(Settings(profile=profile, speech=speech_settings))
        outcomes = [simulate_scenario(index, seed, renderer, profile=profile) for index in range(count)]
        spoken_count, urgent_count, scored_count = count_timely_warnings(outcomes)
        false_urgent_count = sum(outcome.false_urgent_count for outcome in outcomes)
        routine_per_minute = sum(outcome.routine_count for outcome in outcomes) / minutes
        yield (
            f"Simulated, {profile}: {count} scenes; {spoken_count} of {scored_count} warned in time, "
            f"{urgent_count} urgently; {false_urgent_count} false urgent; {routine_per_minute:.1f} routine a minute."
        )
