"""The guidance engine: it feeds observations to the cue producers, and their requests to the scheduler."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from wearable.config import Preferences, Settings
from wearable.events import CUE_SPECS, Button, CueKey, FaultKey
from wearable.guidance.config import GuidanceConfig
from wearable.guidance.controls import ButtonController
from wearable.guidance.crossing.crosswalk_announcer import CrosswalkAnnouncer
from wearable.guidance.crossing.signal_announcer import SignalAnnouncer
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.guidance.faults.announcer import FaultAnnouncer
from wearable.guidance.hazards.announcer import HazardAnnouncer
from wearable.guidance.hazards.crowd import CrowdMonitor
from wearable.guidance.hazards.fusion import MovingObjectSource
from wearable.guidance.hazards.profiles import mutes_passers_by, suppress_expected_hazards
from wearable.guidance.hazards.proximity import ProximityPulser
from wearable.guidance.hazards.source import HazardSource
from wearable.guidance.id_allocator import IdAllocator
from wearable.guidance.scheduler import CueScheduler
from wearable.guidance.walkway.description import PathDescriber
from wearable.guidance.walkway.source import WalkwayHazardSource, remove_duplicate_hazards
from wearable.guidance.walkway.tracking_watchdog import GroundTrackingWatchdog
from wearable.messages import CameraModality, Cue, Hazard, Observation
from wearable.object_classes import EMPTY_CLASS_TABLE, ClassTable
from wearable.walkway_messages import WearerState

_DEFAULT_CONFIG = GuidanceConfig()
_VISIBLE_CAMERA_FAULTS = frozenset({FaultKey.VISIBLE_LOST, FaultKey.VISIBLE_DARK})


class GuidanceEngine:
    def __init__(
        self,
        settings: Settings,
        get_duration_s: Callable[[Cue], float],
        announce_ready: bool = False,
        cameras: Sequence[CameraModality] = ("visible",),
        preferences: Preferences | None = None,
        config: GuidanceConfig = _DEFAULT_CONFIG,
        class_table: ClassTable = EMPTY_CLASS_TABLE,
    ) -> None:
        """`get_duration_s` returns how long a cue sounds. With `announce_ready`, the first usable frame gives "ready".

        `cameras` is one camera of either kind, or the visible and then the thermal camera. `preferences` are those
        stored by the previous run. `class_table` holds the classes that the models add.
        """
        self._is_ready_pending = announce_ready
        self._has_single_camera = len(cameras) == 1
        self._profile = settings.profile
        self._heartbeat_interval_s = settings.speech.heartbeat_s
        self.hazards: list[Hazard] = []
        """The hazards at the latest observation, with their boxes in it."""
        self.wearer_state = WearerState()

        id_allocator = IdAllocator()
        self._crowd_monitor = CrowdMonitor(config.crowd)
        moving_objects = MovingObjectSource(
            settings=settings,
            cameras=cameras,
            id_allocator=id_allocator,
            crowd_monitor=self._crowd_monitor,
            config=config.hazards,
            class_table=class_table,
        )
        self._head_pose = moving_objects.head_pose
        self.walkway = WalkwayHazardSource(settings.profile, id_allocator)
        # The first source updates the head pose, which the others read.
        self._hazard_sources: list[HazardSource] = [moving_objects, self.walkway]

        self.scheduler = CueScheduler(get_duration_s)
        self.signal_announcer = SignalAnnouncer(settings.country, config.signal_announcer)
        self._crosswalk_announcer = CrosswalkAnnouncer(config.crosswalk)
        self._hazard_announcer = HazardAnnouncer(config.hazard_announcer)
        self._proximity_pulser = ProximityPulser()
        self._path_describer = PathDescriber()
        self._has_announced_thermal_only = False
        self._ground_tracking_watchdog = GroundTrackingWatchdog()
        self._fault_announcer = FaultAnnouncer(cameras)
        self._controls = ButtonController(settings.speech, preferences or Preferences())
        self.scheduler.configure_output(self.preferences.volume, self._controls.verbosity)

    @property
    def preferences(self) -> Preferences:
        return self._controls.preferences

    @property
    def has_approaching_hazard(self) -> bool:
        return any(hazard.ttc_s is not None or hazard.level for hazard in self.hazards)

    def step(
        self,
        now: float,
        observation: Observation | None = None,
        pressed_buttons: Collection[str] = (),
        failed_cameras: Collection[CameraModality] = (),
        device_faults: Collection[str] = (),
    ) -> list[Cue]:
        """Return the cues that start at `now`. Call with each observation, and at about 20 Hz when there is none.

        `failed_cameras` are those whose lack of frames is known to be a failure, not a shutter pause. A ValueError is
        raised if one of `pressed_buttons` is no `Button`, or one of `device_faults` no `FaultKey`.
        """
        buttons = {Button(name) for name in pressed_buttons}
        faults = self._fault_announcer
        faults.update(now, observation, failed_cameras, {FaultKey(name) for name in device_faults})
        if observation:
            self._process_observation(observation)
        self.wearer_state = self.walkway.get_wearer_state(now)
        hazards = remove_duplicate_hazards(
            [hazard for source in self._hazard_sources for hazard in source.get_hazards(now)]
        )
        self._announce_thermal_only(observation)
        if observation and self._ground_tracking_watchdog.check_observation(observation, bool(faults.vision_fault)):
            self._controls.enqueue_announcement(CueKey.GROUND_UNTRACKED)

        button_requests = self._controls.handle_presses(now, buttons)
        self.scheduler.configure_output(self.preferences.volume, self._controls.verbosity)
        cues = self._submit_requests(button_requests)
        cues += self._submit_requests(self._request_hazard_cues(now, hazards))
        fault_cues = self._submit_requests(faults.request_cues(now))
        cues += fault_cues
        cues += self._submit_requests(self._request_ready_cue(now, observation))

        # A fault cue occupies the audio channel that would be needed to withdraw a walk reading.
        has_started_fault_cue = any(CUE_SPECS[cue.key].kind == "fault" for cue in fault_cues)
        cues += self._submit_requests(
            self.signal_announcer.request_cues(
                now,
                is_button_pressed=Button.CROSSING in buttons,
                is_thermal_only=not (self._has_single_camera or faults.is_camera_working("visible")),
                is_walk_inhibited=faults.inhibits_walk or has_started_fault_cue,
            )
        )
        cues += self._submit_requests(self._crosswalk_announcer.request_cues(now, self.wearer_state))
        cues += self._submit_requests(self._crowd_monitor.request_cues(now))
        cues += self._submit_requests(self._proximity_pulser.request_cues(now, hazards))
        cues += self._submit_requests(
            self._controls.request_cues(
                now,
                hazards=None if faults.vision_fault else hazards,
                path_cues=self._path_describer.describe_path(now, self.wearer_state, hazards),
                active_faults=faults.active_faults,
                is_ready=not self._is_ready_pending,
                status=self.scheduler.status,
            )
        )
        return cues + self._submit_requests(self._request_heartbeat(now))

    def force_cue(self, now: float, key: str) -> Cue:
        """Start the cue `key`, pre-empting any other."""
        (cue,) = self._submit_requests([CueRequest(Cue(now, CueKey(key)), Admission.IMMEDIATE)])
        return cue

    def _process_observation(self, observation: Observation) -> None:
        if not observation.is_repeated:  # a repeated frame is no evidence that objects have stopped
            for source in self._hazard_sources:
                source.update(observation)
            self.wearer_state = self.walkway.get_wearer_state(observation.t)
            self._path_describer.update(observation)
            if self._has_single_camera or observation.camera == "visible":
                self.signal_announcer.update(observation, self._head_pose)
                self._crosswalk_announcer.update(observation)
        self.hazards = [hazard for source in self._hazard_sources for hazard in source.get_frame_hazards(observation)]

    def _announce_thermal_only(self, observation: Observation | None) -> None:
        """The walkway model needs a visible image. Say so once, when only a thermal camera delivers frames."""
        if self._has_announced_thermal_only or observation is None or observation.camera != "thermal":
            return
        if self._has_single_camera or _VISIBLE_CAMERA_FAULTS & set(self._fault_announcer.active_faults):
            self._controls.enqueue_announcement(CueKey.WALKWAY_UNWATCHED)
            self._has_announced_thermal_only = True

    def _submit_requests(self, requests: Iterable[CueRequest]) -> list[Cue]:
        """Submit one producer's `requests`, notify the producers of the result, and return the started cue, if any."""
        started = self.scheduler.submit(requests)
        if started is None:
            return []
        if started.preempted_cue:
            self._fault_announcer.handle_preemption(started.cue.t)
            self.signal_announcer.handle_preemption(started.cue.t, started.preempted_cue)
            self._controls.handle_preemption(started.preempted_cue)
        if started.request.on_start:
            started.request.on_start(started)
        return [started.cue]

    def _request_hazard_cues(self, now: float, hazards: Sequence[Hazard]) -> Iterator[CueRequest]:
        self._crowd_monitor.update(now, hazards)
        is_crowded = self._crowd_monitor.is_crowded
        hazards = suppress_expected_hazards(hazards, self._profile, is_crowded, self.wearer_state)
        mute_passers_by = mutes_passers_by(self._profile, is_crowded)
        return self._hazard_announcer.request_cues(now, hazards, self.scheduler.status, mute_passers_by)

    def _request_ready_cue(self, now: float, observation: Observation | None) -> Iterator[CueRequest]:
        if self._fault_announcer.vision_fault:
            self._is_ready_pending = False  # the recovery is announced instead
        if self._is_ready_pending and observation and not observation.is_blank:
            yield CueRequest(Cue(now, CueKey.READY), on_start=self._mark_ready_announced)

    def _mark_ready_announced(self, _: StartedCue) -> None:
        self._is_ready_pending = False

    def _request_heartbeat(self, now: float) -> Iterator[CueRequest]:
        silence_s = now - max(self.scheduler.status.busy_until_t, 0)
        if silence_s >= self._heartbeat_interval_s and not self._fault_announcer.vision_fault:
            yield CueRequest(Cue(now, CueKey.HEARTBEAT))
