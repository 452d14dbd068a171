"""The live pipeline: the decision loop, which ticks with or without observations."""

import queue
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

from wearable.config import Settings
from wearable.devices.buttons import ButtonInput
from wearable.devices.cameras.pi_camera import PiCamera
from wearable.events import Button, CueKey, FaultKey
from wearable.io.frame_source import FrameSource
from wearable.messages import CameraModality, Cue, Observation, PerceptionRequest
from wearable.recording.flight.recorder import FlightRecorder
from wearable.recording.recorder import OutputOptions, RunRecorder, open_recorder
from wearable.recording.walkway_overlay import make_walkway_overlay
from wearable.runtime.async_recorder import AsyncRecorder
from wearable.runtime.camera_inputs import CameraInput
from wearable.runtime.camera_pipeline import CameraPipeline, PerceptionResult
from wearable.runtime.factory import PipelineFactory
from wearable.runtime.feedback_output import TICK_S, FeedbackOutput
from wearable.runtime.preferences_store import PreferencesStore
from wearable.runtime.stop_signals import handle_stop_signals
from wearable.runtime.system_monitor import SystemMonitor
from wearable.runtime.watchdog import SystemdWatchdog
from wearable.vision.inference.detector import Detector

BUTTON_POLL_INTERVAL_S = 0.01
"""Short enough that hush leaves most of its 100 ms latency budget to the sound card."""
FULL_RATE_HOLD_S = 2.0
"""No frame is skipped for this long after an approaching hazard or a crossing."""
_VOLUME_BUTTONS = frozenset({Button.VOLUME, Button.LOUDER, Button.QUIETER})


def run_live(
    source: FrameSource,
    detector: Detector,
    settings: Settings,
    outputs: OutputOptions,
    mute: bool,
    thermal: CameraInput | None = None,
) -> None:
    """Guide until the sources end or a stop signal arrives. `thermal` is a second camera."""
    # Ctrl-Z stops the run too if there are motors, because a suspended process would leave one running.
    extra_signal_names = ["SIGTSTP"] if settings.motors else []
    with (
        handle_stop_signals(extra_signal_names) as stop_event,
        open_recorder(outputs, is_crash_safe=True) as recorder,
        ExitStack() as resources,
    ):
        pipeline = LivePipeline(
            primary=CameraInput(source, detector),
            thermal=thermal,
            settings=settings,
            mute=mute,
            recorder=recorder,
            resources=resources,
        )
        error = pipeline.run_until_stopped(stop_event)
        pipeline.announce_stop(stop_event, has_failed=error is not None)
        if error and not pipeline.is_live:
            raise error
    # Raised after the recorder has closed: a walk cannot be repeated, so its files are kept even if it failed.
    if error:
        raise error


class LivePipeline:
    """Connect camera pipelines, buttons and device monitors to the guidance engine, and its cues to the outputs.

    Every component is registered with `resources`, which closes them in reverse order.
    """

    def __init__(
        self,
        primary: CameraInput,
        thermal: CameraInput | None,
        settings: Settings,
        mute: bool,
        recorder: RunRecorder,
        resources: ExitStack,
    ) -> None:
        source, detector = primary
        sources = [source, thermal.source] if thermal else [source]
        self.is_live = any(each.is_live for each in sources)
        """False if every source is a recording that is played in real time."""
        self._default_volume = settings.speech.volume
        self._factory = PipelineFactory(settings, detector, thermal.detector if thermal else None)
        if isinstance(source, PiCamera):
            source.is_at_crossing = lambda: self._factory.is_at_crossing
        self._recorder = resources.enter_context(closing(AsyncRecorder(recorder)))
        self._system_monitor = resources.enter_context(closing(SystemMonitor()))
        self._buttons = resources.enter_context(closing(ButtonInput(settings.buttons, required=False)))
        self._preferences_store = None
        if self.is_live and not mute:
            self._preferences_store = resources.enter_context(closing(PreferencesStore(settings)))
        self._watchdog = resources.enter_context(closing(SystemdWatchdog()))

        self._start_t = time.monotonic()
        self._request = PerceptionRequest(full_rate_until_t=FULL_RATE_HOLD_S)
        self._results: queue.SimpleQueue[PerceptionResult] = queue.SimpleQueue()
        self._camera_pipelines: dict[CameraModality, CameraPipeline] = {}
        for camera, camera_source in zip(self._factory.cameras, sources, strict=True):
            camera_pipeline = CameraPipeline(
                source=camera_source,
                create_perception=partial(self._factory.create_perception, camera),
                clock=self._get_time,
                get_request=lambda: self._request,
                output_queue=self._results,
            )
            self._camera_pipelines[camera] = resources.enter_context(closing(camera_pipeline))

        engine_arguments = self._factory.get_engine_arguments(
            announce_ready=self.is_live,
            preferences=self._preferences_store.initial_preferences if self._preferences_store else None,
        )
        self._flight_recorder = resources.enter_context(
            closing(FlightRecorder(engine_arguments, self._factory.renderer.get_duration_s))
        )
        # Opened last, so that the motors stop first, and the stall alarm does not sound while slower components close.
        output = FeedbackOutput(settings, mute, alarm_on_stall=True, allow_degraded=True)
        self._output = resources.enter_context(closing(output))

    def run_until_stopped(self, stop_event: threading.Event) -> Exception | None:
        """Run the decision loop, and return the error that ended it, if any."""
        try:
            while not (stop_event.is_set() or self._is_finished()):
                self._run_tick()
        except Exception as error:
            return error
        if stop_event.is_set():
            return None
        return next((pipeline.error for pipeline in self._camera_pipelines.values() if pipeline.error), None)

    def announce_stop(self, stop_event: threading.Event, has_failed: bool) -> None:
        """Tell the wearer that guidance is ending, and wait for the last cue unless `stop_event` is set again."""
        if has_failed or (self.is_live and self._output.has_output_device):
            self._emit_cue(self._flight_recorder.force_cue(self._get_time(), CueKey.STOPPING))
            stop_event.clear()
        while self._output.has_output_device and self._output.is_playing and not stop_event.is_set():
            self._watchdog.send_keepalive()
            self._output.wait_and_check_health(TICK_S)

    def _get_time(self) -> float:
        """Return the seconds since the run started."""
        return time.monotonic() - self._start_t

    def _is_finished(self) -> bool:
        """A camera never ends, so a run that includes recordings ends when they do."""
        pipelines = list(self._camera_pipelines.values())
        recorded_pipelines = [pipeline for pipeline in pipelines if not pipeline.is_live]
        return all(pipeline.is_finished for pipeline in recorded_pipelines or pipelines) and self._results.empty()

    def _run_tick(self) -> None:
        result, pressed_buttons = self._wait_for_input()
        observation, image, class_mask = result or (None, None, None)
        now = self._get_time()
        self._watchdog.send_keepalive()
        self._output.check_health()

        failed_cameras = [camera for camera, pipeline in self._camera_pipelines.items() if pipeline.has_failed]
        device_faults = self._collect_device_faults()
        for cue in self._flight_recorder.step(now, observation, pressed_buttons, failed_cameras, device_faults):
            self._emit_cue(cue)

        self._request = self._make_request(now, observation, is_device_hot=FaultKey.HOT in device_faults)
        for pipeline in self._camera_pipelines.values():
            pipeline.check_health()
        engine = self._flight_recorder.engine
        if not _VOLUME_BUTTONS.isdisjoint(pressed_buttons):
            self._output.handle_volume_change(engine.preferences.volume or self._default_volume)
        if self._preferences_store:
            self._preferences_store.save_if_changed(engine.preferences)
        if observation and image is not None:
            panel = observation.camera if len(self._camera_pipelines) > 1 else None
            walkway = make_walkway_overlay(class_mask, engine)
            self._recorder.record_frame(now, image, engine.hazards, observation.signals, panel, walkway)
        else:
            self._recorder.advance_to(now)

    def _wait_for_input(self) -> tuple[PerceptionResult | None, set[Button]]:
        """Wait for a perception result or a button press, for at most TICK_S."""
        deadline = self._get_time() + TICK_S
        while True:
            try:
                result = self._results.get(timeout=BUTTON_POLL_INTERVAL_S)
            except queue.Empty:
                result = None
            pressed_buttons = self._buttons.poll_presses()
            if result or pressed_buttons or self._get_time() >= deadline:
                return result, pressed_buttons

    def _collect_device_faults(self) -> list[str]:
        device_faults = [*self._output.device_faults, *self._system_monitor.device_faults]
        if not self._buttons.is_alive:
            device_faults.append(FaultKey.BUTTONS_LOST)
        if any(pipeline.is_slow for pipeline in self._camera_pipelines.values()):
            device_faults.append(FaultKey.SLOW)
        if self._recorder.has_failed or self._flight_recorder.has_failed:
            device_faults.append(FaultKey.RECORDING_LOST)
        return device_faults

    def _make_request(self, now: float, observation: Observation | None, is_device_hot: bool) -> PerceptionRequest:
        engine = self._flight_recorder.engine
        search_signals = engine.signal_announcer.is_search_requested(now)
        is_signal_visible = observation is not None and any(signal.lamp != "unknown" for signal in observation.signals)
        is_at_crossing = search_signals or is_signal_visible or self._factory.is_at_crossing
        needs_full_rate = is_at_crossing or engine.has_approaching_hazard
        return PerceptionRequest(
            search_signals=search_signals,
            full_rate_until_t=now + FULL_RATE_HOLD_S if needs_full_rate else self._request.full_rate_until_t,
            is_device_hot=is_device_hot,
        )

    def _emit_cue(self, cue: Cue) -> None:
        rendered_cue = self._factory.renderer.render_cue(cue)
        self._output.play_rendering(rendered_cue)
        self._recorder.record_cue(rendered_cue)
