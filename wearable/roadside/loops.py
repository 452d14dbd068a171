"""The decision loop: in real time, or over recordings on their own timestamps."""

import heapq
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import repeat

from wearable.roadside.cameras import FrameProcessor, SiteCamera
from wearable.roadside.output import JsonLineWriter, write_json_lines
from wearable.roadside.phase_sources import PhaseSource
from wearable.roadside.pins import SignalGpio
from wearable.roadside.round_robin import RoundRobinDetector
from wearable.roadside.site import SiteConfig
from wearable.roadside.site_controller import SiteController
from wearable.vision.inference.detector import Detector

TICK_INTERVAL_S = 0.02


def run_live(
    site: SiteConfig,
    site_controller: SiteController,
    cameras: Sequence[SiteCamera],
    detector: Detector,
    phase_source: PhaseSource | None,
    stop_event: threading.Event,
) -> None:
    """Run until `stop_event` is set. The loop never blocks on I/O, and cancels every request before it exits."""
    with ExitStack() as stack:
        writer = stack.enter_context(closing(JsonLineWriter()))
        gpio = stack.enter_context(closing(SignalGpio(site)))
        start_t = time.monotonic()

        def get_elapsed_s() -> float:
            return time.monotonic() - start_t

        round_robin = stack.enter_context(closing(RoundRobinDetector(cameras, detector, get_elapsed_s)))
        try:
            is_finished = False
            while not (is_finished or stop_event.is_set()):
                is_finished = round_robin.is_finished
                results = round_robin.poll_results()
                now = get_elapsed_s()
                for crossing, phase in gpio.poll_phases(now) + (phase_source.poll_phases(now) if phase_source else []):
                    site_controller.update_phase(crossing, phase)
                for index, result in results:
                    controller, camera_index = site_controller.cameras[index]
                    controller.update_camera(camera_index, result)
                is_stalled = round_robin.get_round_elapsed_s() > site.rules.camera_timeout_s / 2
                records = site_controller.process_tick(now, stalled=is_stalled)
                gpio.write_outputs(now, site_controller)
                writer.write_records(records)
                time.sleep(TICK_INTERVAL_S)
        finally:
            records = site_controller.cancel_requests(get_elapsed_s())
            gpio.write_outputs(get_elapsed_s(), site_controller)
            writer.write_records(records)


def replay_recordings(
    site_controller: SiteController, cameras: Sequence[SiteCamera], detector: Detector, phase_source: PhaseSource
) -> None:
    """Process every frame of every recording as fast as possible, without using GPIO."""
    processors = [FrameProcessor(site_camera.polygon, detector) for site_camera in cameras]
    streams = [zip(repeat(index), site_camera.open_source().read_frames()) for index, site_camera in enumerate(cameras)]
    tick_count = 0
    try:
        for index, frame in heapq.merge(*streams, key=lambda item: item[1].t):
            while (now := tick_count * TICK_INTERVAL_S) < frame.t:
                for crossing, phase in phase_source.poll_phases(now):
                    site_controller.update_phase(crossing, phase)
                write_json_lines(site_controller.process_tick(now))
                tick_count += 1
            controller, camera_index = site_controller.cameras[index]
            controller.update_camera(camera_index, processors[index](frame))
    finally:
        write_json_lines(site_controller.cancel_requests(tick_count * TICK_INTERVAL_S))
