"""The flight recorder: it runs the guidance engine, and logs every input and output."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from msgspec import structs

from wearable.config import Settings
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import CameraModality, Cue, Observation
from wearable.recording.flight.entries import DurationFunction, EngineArguments, FlightHeader, FlightStep
from wearable.recording.flight.segments import FORMAT_VERSION
from wearable.recording.flight.snapshot import compute_guidance_checksum, take_snapshot
from wearable.recording.flight.writer import FlightLogWriter


class FlightRecorder:
    """Create an engine from `arguments`, and log its steps if the settings name a flight log directory."""

    def __init__(self, arguments: EngineArguments, get_duration_s: DurationFunction) -> None:
        self._step_count = 0
        self._step_durations_s: list[float] = []

        def get_and_record_duration_s(cue: Cue) -> float:
            duration_s = get_duration_s(cue)
            self._step_durations_s.append(duration_s)
            return duration_s

        self._get_duration_s = get_and_record_duration_s
        self._writer: FlightLogWriter | None = None
        flight_settings = arguments.settings.flight
        if flight_settings.folder:
            self._writer = FlightLogWriter(Path(flight_settings.folder), flight_settings.megabytes * 1_000_000)
            arguments = replace(arguments, settings=_redact_settings(arguments.settings))
            self._first_header = FlightHeader(
                format_version=FORMAT_VERSION,
                release=metadata.version("wearable"),
                guidance_checksum=compute_guidance_checksum(),
                started_at=datetime.now().isoformat(" ", "seconds"),
                first_step_index=0,
                engine_arguments=arguments,
                engine_snapshot=None,
            )
        self.engine = arguments.create_engine(self._get_duration_s)

    @property
    def has_failed(self) -> bool:
        return self._writer is not None and self._writer.has_failed

    def step(
        self,
        now: float,
        observation: Observation | None = None,
        pressed_buttons: Collection[str] = (),
        failed_cameras: Collection[CameraModality] = (),
        device_faults: Collection[str] = (),
    ) -> list[Cue]:
        """Call and log `GuidanceEngine.step`."""
        step = FlightStep(
            now=now,
            observation=observation,
            pressed_buttons=tuple(pressed_buttons),
            failed_cameras=tuple(failed_cameras),
            device_faults=tuple(device_faults),
        )
        return self._execute_and_log(step)

    def force_cue(self, now: float, key: str) -> Cue:
        """Start the cue `key` at once, whatever is playing, and log it."""
        return self._execute_and_log(FlightStep(now, forced_cue_key=key))[0]

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _execute_and_log(self, step: FlightStep) -> list[Cue]:
        if self._writer and self._writer.needs_header:
            header = replace(
                self._first_header, first_step_index=self._step_count, engine_snapshot=self._try_take_snapshot()
            )
            self._writer.enqueue_entry(header)
        self._step_durations_s.clear()
        self._step_count += 1
        cues: list[Cue] = []
        try:
            cues = execute_step(self.engine, step)
        finally:  # a step that crashes the engine is the one that a bug report needs
            if self._writer:
                self._writer.enqueue_entry(replace(step, durations_s=tuple(self._step_durations_s), cues=tuple(cues)))
        return cues

    def _try_take_snapshot(self) -> Any:
        if self._step_count == 0:
            return None
        try:
            return take_snapshot(self.engine, self._get_duration_s)
        except TypeError:  # state that cannot be serialised must not end a run
            return None


def execute_step(engine: GuidanceEngine, step: FlightStep) -> list[Cue]:
    """Apply the inputs of `step` to `engine`. Recording and replay share this."""
    if step.forced_cue_key:
        return [engine.force_cue(step.now, step.forced_cue_key)]
    return engine.step(step.now, step.observation, step.pressed_buttons, step.failed_cameras, step.device_faults)


def _redact_settings(settings: Settings) -> Settings:
    """Remove URLs, which can hold a password, and paths, which can hold the wearer's name. Guidance uses neither."""
    defaults = Settings()
    return structs.replace(
        settings,
        camera=structs.replace(settings.camera, source=None),
        thermal=structs.replace(settings.thermal, source=None, model=Path(settings.thermal.model).name),
        detector=structs.replace(settings.detector, model=Path(settings.detector.model).name),
        speech=structs.replace(settings.speech, voice=defaults.speech.voice),
        crossing=defaults.crossing,
        walkway=defaults.walkway,
        flight=defaults.flight,
    )
