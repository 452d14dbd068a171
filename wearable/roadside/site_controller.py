"""Runs the controllers of all crossings of a site, and builds the request, fault and status records. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from wearable.roadside.controller import CrossingController
from wearable.roadside.groups import MobilityGroup
from wearable.roadside.messages import ExtensionRequest, PhaseUpdate, RoadsideFault
from wearable.roadside.phase_tracker import PHASE_TIMEOUT_S
from wearable.roadside.site import SiteConfig

OutputRecord = dict[str, object]
FORMAT_VERSION = 1
REQUEST_TTL_S = 1.0
"""A request expires after this time, so that a dead process requests nothing."""
_RENEWAL_INTERVAL_S = 0.25
_STATUS_INTERVAL_S = 10.0
_CAMERA_FAULT_NOTE = "It does not count as an empty crossing."
_FAULT_MESSAGES: dict[RoadsideFault, str] = {
    "no_picture": f"no image. {_CAMERA_FAULT_NOTE} Try --preview, which names the cause.",
    "frozen": f"the image is frozen. {_CAMERA_FAULT_NOTE} Restart the camera.",
    "blank": f"the image is blank. {_CAMERA_FAULT_NOTE} Check the lens.",
    "wrong_size": f"the image changed size, or the polygon is outside it. {_CAMERA_FAULT_NOTE} See --preview.",
    "wrong_model": f"the model is for another kind of camera. {_CAMERA_FAULT_NOTE} Set model under [detector].",
    "stalled": f"the detector does not keep up. {_CAMERA_FAULT_NOTE} Give it more threads or fewer cameras.",
    "no_phase": f"the phase is not known, so no request is made. Send it at least every {PHASE_TIMEOUT_S / 2:g} s.",
    "start_unseen": "the start of this green after a second of red was not observed, so no request is made.",
}


class SiteController:
    def __init__(self, site: SiteConfig, groups: Mapping[str, MobilityGroup]) -> None:
        self.controllers = {
            crossing.name: CrossingController(crossing, site.rules, groups) for crossing in site.crossing
        }
        self.cameras = [
            (controller, index)
            for controller in self.controllers.values()
            for index in range(len(controller.crossing.camera))
        ]
        """(controller, camera index) for each camera, in site file order."""
        self.requests = dict.fromkeys(self.controllers, ExtensionRequest())
        self.faults: dict[tuple[str, int | None], RoadsideFault] = {}
        self._last_emitted: dict[str, tuple[float, OutputRecord]] = {}
        self._status_t = -_STATUS_INTERVAL_S

    def update_phase(self, crossing: str | None, phase: PhaseUpdate) -> None:
        """`crossing=None` addresses every crossing that has no `green` pin."""
        for name, controller in self.controllers.items():
            if name == crossing or (crossing is None and controller.crossing.pins.green is None):
                controller.update_phase(phase)

    def process_tick(self, now: float, stalled: bool = False) -> list[OutputRecord]:
        """Update the requests and faults, and return the records to emit.

        If `stalled`, frames are waiting for the detector, and missing results are reported as its fault.
        """
        self.requests = {name: controller.compute_request(now) for name, controller in self.controllers.items()}
        records = [*self._generate_request_records(now), *self._generate_fault_records(now, stalled)]
        if now - self._status_t >= _STATUS_INTERVAL_S:
            self._status_t = now
            faults = [_make_fault_fields(*location, fault) for location, fault in self.faults.items()]
            records.append({"kind": "status", "format": FORMAT_VERSION, "faults": faults})
        return [{"t": round(now, 3)} | record for record in records]

    def cancel_requests(self, now: float) -> list[OutputRecord]:
        """Withdraw every request, and return the final records of the run."""
        for name in self.controllers:
            self.update_phase(name, PhaseUpdate(now, None))
        self.requests = dict.fromkeys(self.controllers, ExtensionRequest())
        return [{"t": round(now, 3)} | record for record in self._generate_request_records(now)]

    def _generate_request_records(self, now: float) -> Iterator[OutputRecord]:
        for name, request in self.requests.items():
            green = self.controllers[name].phase_tracker.is_green(now)
            record = {"kind": "request", "crossing": name, "green": green, **asdict(request), "valid_s": REQUEST_TTL_S}
            emitted_t, emitted_record = self._last_emitted.get(name, (now, None))
            is_renewal_due = request != ExtensionRequest() and now - emitted_t >= _RENEWAL_INTERVAL_S
            if record != emitted_record or is_renewal_due:
                self._last_emitted[name] = now, record
                yield record

    def _generate_fault_records(self, now: float, stalled: bool) -> Iterator[OutputRecord]:
        previous_faults = self.faults
        self.faults = {}
        for name, controller in self.controllers.items():
            for camera, fault in controller.get_faults(now).items():
                self.faults[name, camera] = "stalled" if stalled and fault == "no_picture" else fault
        for (name, camera), fault in (previous_faults | self.faults).items():
            location = (
                f"crossing {name}" if camera is None else self.controllers[name].crossing.format_camera_label(camera)
            )
            if (name, camera) not in self.faults:
                yield {
                    "kind": "recovered",
                    **_make_fault_fields(name, camera, fault),
                    "text": f"{location}: working again.",
                }
            elif previous_faults.get((name, camera)) != fault:
                yield {
                    "kind": "fault",
                    **_make_fault_fields(name, camera, fault),
                    "text": f"{location}: {_FAULT_MESSAGES[fault]}",
                }


def _make_fault_fields(crossing: str, camera: int | None, fault: RoadsideFault) -> OutputRecord:
    return {"crossing": crossing, "camera": None if camera is None else camera + 1, "key": fault}
