"""The GPIO lines to and from the traffic signal."""

from contextlib import ExitStack

from wearable.devices.gpio import GpioDevices, open_gpio_devices
from wearable.roadside.messages import PhaseUpdate
from wearable.roadside.phase_sources import AddressedPhase
from wearable.roadside.site import SiteConfig
from wearable.roadside.site_controller import SiteController

_HEARTBEAT_TOGGLE_INTERVAL_S = 0.1


class SignalGpio:
    """A pin keeps its level when its process is killed or hangs, so requests are pulse trains by default."""

    def __init__(self, site: SiteConfig) -> None:
        input_pins = {crossing.name: crossing.pins.green for crossing in site.crossing}
        output_pins = {"alive": site.pins.alive, "fault": site.pins.fault}
        for crossing in site.crossing:
            output_pins[f"hold {crossing.name}"] = crossing.pins.hold
            output_pins[f"louder {crossing.name}"] = crossing.pins.louder
        with ExitStack() as stack:
            self._inputs = _open_wired_pins("DigitalInputDevice", input_pins, stack)
            self._outputs = _open_wired_pins("DigitalOutputDevice", output_pins, stack)
            self._exit_stack = stack.pop_all()
        self._is_output_pulsed = site.pins.output == "pulse"
        self._pulse_level = False
        self._heartbeat_level = False
        self._heartbeat_edge_t = 0.0

    def poll_phases(self, now: float) -> list[AddressedPhase]:
        return [(name, PhaseUpdate(now, bool(device.value))) for name, device in self._inputs.items()]

    def write_outputs(self, now: float, site_controller: SiteController) -> None:
        """Call on every tick. Only this call makes edges: a timer or PWM would keep pulsing for a hung loop."""
        if now - self._heartbeat_edge_t >= _HEARTBEAT_TOGGLE_INTERVAL_S:
            self._heartbeat_level = not self._heartbeat_level
            self._heartbeat_edge_t = now
        self._pulse_level = not self._pulse_level
        active_level = self._pulse_level if self._is_output_pulsed else True
        levels = {"alive": self._heartbeat_level, "fault": bool(site_controller.faults)}
        for name, request in site_controller.requests.items():
            levels[f"hold {name}"] = request.hold and active_level
            levels[f"louder {name}"] = request.louder and active_level
        for name, device in self._outputs.items():
            device.value = levels[name]

    def close(self) -> None:
        with self._exit_stack:
            for device in self._outputs.values():
                device.off()


def _open_wired_pins(device_class_name: str, pins: dict[str, int | None], stack: ExitStack) -> GpioDevices:
    """Open the pins that are not None, and register their cleanup with `stack`."""
    wired_pins = {name: pin for name, pin in pins.items() if pin is not None}
    if not wired_pins:
        return {}
    devices, cleanup = open_gpio_devices("pins", device_class_name, wired_pins)
    stack.enter_context(cleanup)
    return devices
