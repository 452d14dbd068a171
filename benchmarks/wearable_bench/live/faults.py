"""`wearable bench faults`: injects each fault into a running `wearable run`, and times its sound and vibration."""

import random
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from wearable.errors import UserError
from wearable.events import CUE_SPECS, CueKey
from wearable_bench.live.cpu_contention import CpuIdleMonitor, format_contention_warning
from wearable_bench.live.reporting import format_json_report
from wearable_bench.live.scenes import render_walk_signal
from wearable_bench.live.simulator_session import (
    DIRECTORY_PLACEHOLDER,
    HEALTHY_SENSOR_FILES,
    JpegBuffer,
    SimulatorSession,
    encode_jpegs,
)
from wearable_bench.performance.speed.input_frames import remove_colour

TARGET_S = 1.0
_PI_CAMERA = ("--source=picamera",)
_USB_CAMERA = ("--source=0",)
_THERMAL_CAMERA = ("--source=0", "--model=thermal")
_WITH_RECORDING = (*_PI_CAMERA, f"--events={DIRECTORY_PLACEHOLDER}/e.jsonl", f"--audio={DIRECTORY_PLACEHOLDER}/a.wav")
_MIN_FAULT_PULSE_S = 0.45
"""No other haptic pattern starts with a pulse this long."""
_EARCON_SEARCH_S = 0.4
_FAULT_FEEDBACK_DURATION_S = 2.0
"""Longer than the fault earcon and its haptic pattern."""
_THERMAL_SETTLING_S = 4
"""The shutter tick, unlike a fault cue, waits for the start-up speech to end."""
_UNRELATED_CUE_KEYS = {
    CueKey.WAITING,
    CueKey.WALKING,
    CueKey.HEARTBEAT,
    CueKey.SIGNAL_LOST,
    CueKey.WALK_ALREADY_ON,
    CueKey.CROSSWALK,
    CueKey.LINE_UP,
    CueKey.LINED_UP,
    CueKey.WALKWAY_UNWATCHED,
}


@dataclass(frozen=True)
class FaultCase:
    fault_cue: CueKey | None
    """None if the audio process plays the fault earcon by itself, without a cue."""
    recovery_cue: CueKey | None = None
    duration_s: float = 4.0
    """Zero if the fault is never removed, so that recovery requires reopening the device."""
    run_options: tuple[str, ...] = _PI_CAMERA
    sensor_files: dict[str, str] = field(default_factory=dict)
    expects_sound: bool = True
    expects_vibration: bool = True

    @property
    def is_thermal(self) -> bool:
        return self.run_options == _THERMAL_CAMERA


CASES = {
    "frozen": FaultCase(CueKey.FROZEN, CueKey.RECOVERED),
    "frozen-driver": FaultCase(CueKey.FROZEN, CueKey.RECOVERED, duration_s=0),
    "covered": FaultCase(CueKey.BLANK, CueKey.RECOVERED),
    "too-dark": FaultCase(CueKey.BLANK, CueKey.RECOVERED),
    "unplugged": FaultCase(CueKey.STALLED, CueKey.RECOVERED, run_options=_USB_CAMERA),
    "loose-cable": FaultCase(CueKey.STALLED, CueKey.RECOVERED),
    "hung-read": FaultCase(CueKey.STALLED, CueKey.RECOVERED, duration_s=0, run_options=_USB_CAMERA),
    "shutter": FaultCase(CueKey.SHUTTER, duration_s=2.5, run_options=_THERMAL_CAMERA, expects_vibration=False),
    "hung-detector": FaultCase(CueKey.STALLED, CueKey.RECOVERED, duration_s=0),
    "crashed-detector": FaultCase(CueKey.STALLED, CueKey.RECOVERED),
    "slow-detector": FaultCase(CueKey.SLOW, CueKey.SPEED_RECOVERED),
    "dead-sound": FaultCase(CueKey.SOUND_LOST, CueKey.SOUND_RECOVERED, expects_sound=False),
    "frozen-sound": FaultCase(CueKey.SOUND_LOST, CueKey.SOUND_RECOVERED, expects_sound=False),
    "motor-pins": FaultCase(CueKey.MOTORS_LOST, CueKey.MOTORS_RECOVERED, expects_vibration=False),
    "low-battery": FaultCase(
        CueKey.BATTERY_LOW, CueKey.BATTERY_RECOVERED, sensor_files={"supplies/BAT0/capacity": "18"}
    ),
    "empty-battery": FaultCase(
        CueKey.BATTERY_EMPTY, CueKey.BATTERY_RECOVERED, sensor_files={"supplies/BAT0/capacity": "4"}
    ),
    "undervoltage": FaultCase(
        CueKey.UNDERVOLTAGE, CueKey.POWER_RECOVERED, sensor_files={"throttled": "throttled=0x50005"}
    ),
    "overheating": FaultCase(CueKey.HOT, CueKey.COOLED, sensor_files={"temp": "83000"}),
    "full-disk": FaultCase(CueKey.RECORDING_LOST, duration_s=0, run_options=_WITH_RECORDING),
    "sigterm": FaultCase(CueKey.STOPPING, duration_s=0),
    "sigkill": FaultCase(None, duration_s=0, expects_vibration=False),
    "hung-loop": FaultCase(None, duration_s=0, expects_vibration=False),
}


@dataclass(frozen=True)
class FaultResult:
    """Latencies from the injection, or None if the event did not happen. The field names are JSON keys."""

    fault: str
    heard_s: float | None
    felt_s: float | None
    withdrawn_s: float | None
    """Until the walk signal was announced as lost."""
    recovered_s: float | None
    """From the removal of the fault."""
    ended_s: float | None
    said: list[str]
    problems: list[str]


def _inject_fault(session: SimulatorSession, name: str) -> None:
    match name:
        case "dead-sound":
            session.server.process.send_signal(signal.SIGKILL)
        case "frozen-sound":
            session.server.process.send_signal(signal.SIGSTOP)
        case "sigterm":
            session.process.send_signal(signal.SIGTERM)
        case "sigkill":
            session.process.send_signal(signal.SIGKILL)
        case _ if CASES[name].sensor_files:
            session.write_files(CASES[name].sensor_files)
        case _:
            session.send_command("on", name)


def _remove_fault(session: SimulatorSession, name: str) -> None:
    match name:
        case "dead-sound":
            session.server.start()
            session.recorder = session.server.start_recorder()
        case "frozen-sound":
            session.server.process.send_signal(signal.SIGCONT)
        case _ if CASES[name].sensor_files:
            session.write_files(HEALTHY_SENSOR_FILES)
        case _:
            session.send_command("off", name)


def _wait_for_steady_state(session: SimulatorSession, case: FaultCase) -> None:
    if session.wait_for_cue(CueKey.NO_COLOUR if case.is_thermal else CueKey.WALK_ALREADY_ON) is None:
        output = " ".join(session.other_lines[-1:] or [key for _, key in session.cues])
        raise UserError(
            f"wearable run did not reach a steady state. Its output was '{output}'. Try on an idle machine."
        )
    if case.is_thermal:
        time.sleep(_THERMAL_SETTLING_S)


def measure_fault(name: str, jpegs: Sequence[JpegBuffer], injection_delay_s: float) -> FaultResult:
    case = CASES[name]
    with ExitStack() as stack:
        session = SimulatorSession(stack, jpegs, case.run_options)
        _wait_for_steady_state(session, case)
        time.sleep(injection_delay_s)
        initial_recorder = session.recorder  # Removing "dead-sound" replaces it.
        injection_t = time.monotonic()
        _inject_fault(session, name)
        time.sleep(case.duration_s)
        removal_t = time.monotonic()
        if case.duration_s:
            _remove_fault(session, name)

        recovery_t = None
        exit_t = None
        if case.recovery_cue and (cue_t := session.wait_for_cue(case.recovery_cue, injection_t)):
            time.sleep(_EARCON_SEARCH_S)
            search_start_t = max(cue_t - _EARCON_SEARCH_S, injection_t)
            recovery_t = session.recorder.find_earcon_onset("ready", search_start_t, 2 * _EARCON_SEARCH_S)
        elif name == "sigterm":
            session.wait_for_exit()
            exit_t = time.monotonic()
        elif name == "full-disk":  # Guidance must continue without the recording.
            recovery_t = session.wait_for_cue(CueKey.WALK_ALREADY_ON, injection_t)
        else:
            time.sleep(2 * TARGET_S)

        earcon = "shutter" if case.is_thermal else "fault"
        sound_t = initial_recorder.find_earcon_onset(earcon, injection_t, 20) if case.expects_sound else None
        vibration_t = session.find_pulse_start(injection_t, _MIN_FAULT_PULSE_S)
        withdrawal_t = session.wait_for_cue(CueKey.SIGNAL_LOST, injection_t, timeout_s=3 if case.recovery_cue else 0)
        cue_keys = [key for t, key in session.cues if t >= injection_t and _is_fault_related(CueKey(key))]

        def is_in_time(t: float | None) -> bool:
            return t is not None and t - injection_t <= TARGET_S

        problems = []
        if _has_recent_fault_cue(session, injection_t):
            problems.append("another fault preceded the injection")
        if case.expects_sound and not is_in_time(sound_t):
            problems.append("not heard in time")
        if case.expects_vibration and not is_in_time(vibration_t):
            problems.append("not felt in time")
        if (case.recovery_cue or name == "full-disk") and recovery_t is None:
            problems.append("no recovery")
        if case.recovery_cue and withdrawal_t is None:
            problems.append("walk not withdrawn")
        if cue_keys != [key for key in (case.fault_cue, case.recovery_cue) if key]:
            problems.append(f"said {', '.join(cue_keys) or 'nothing'}")
        problems += _check_final_state(session, name)
    return FaultResult(
        fault=name,
        heard_s=_compute_latency_s(injection_t, sound_t),
        felt_s=_compute_latency_s(injection_t, vibration_t),
        withdrawn_s=_compute_latency_s(injection_t, withdrawal_t),
        recovered_s=_compute_latency_s(removal_t, recovery_t) if case.recovery_cue else None,
        ended_s=_compute_latency_s(injection_t, exit_t),
        said=cue_keys,
        problems=problems,
    )


def _has_recent_fault_cue(session: SimulatorSession, injection_t: float) -> bool:
    """CPU contention causes real faults, whose earcon or pulses could be mistaken for a response to the injection."""
    recent_keys = [key for t, key in session.cues if injection_t - _FAULT_FEEDBACK_DURATION_S <= t < injection_t]
    return any(CUE_SPECS[CueKey(key)].earcon == "fault" for key in recent_keys)


def _is_fault_related(key: CueKey) -> bool:
    return key not in _UNRELATED_CUE_KEYS and CUE_SPECS[key].kind != "hazard"


def _check_final_state(session: SimulatorSession, name: str) -> list[str]:
    """Return the problems. SIGTERM must cause a clean exit with the motors off; other faults must cause no exit."""
    problems = []
    expected_exit_status = 0 if name == "sigterm" else None
    if name != "sigkill" and session.process.poll() != expected_exit_status:
        problems.append("ended badly")
    is_on_by_pin = {pin: is_on for _, pin, is_on in session.motor_events}
    if name == "sigterm" and any(is_on_by_pin.values()):
        problems.append("a motor was left on")
    return problems


def _compute_latency_s(start_t: float, end_t: float | None) -> float | None:
    return None if end_t is None else round(end_t - start_t, 2)


def run_benchmark(names: list[str], repeats: int, as_json: bool) -> int:
    """Return 1 if any injection had a problem, otherwise 0."""
    if unknown_names := [name for name in names if name not in CASES]:
        raise UserError(f"There is no fault '{unknown_names[0]}'. Choose from {', '.join(CASES)}.")
    images = list(render_walk_signal())
    rng = random.Random(0)
    idle_monitor = CpuIdleMonitor()
    failed_names = []
    for name in names or CASES:
        jpegs = encode_jpegs(map(remove_colour, images) if CASES[name].is_thermal else images)
        results = [measure_fault(name, jpegs, injection_delay_s=rng.uniform(0.3, 0.8)) for _ in range(repeats)]
        if any(result.problems for result in results):
            failed_names.append(name)
        if as_json:
            for result in results:
                print(format_json_report(asdict(result)), flush=True)
        else:
            print(_format_worst_case(results), flush=True)
    if not as_json:
        print(f"Missed: {', '.join(failed_names)}." if failed_names else f"Each met the target of {TARGET_S:g} s.")
        print(format_contention_warning(idle_monitor.get_idle_percent()))
    return 1 if failed_names else 0


def _format_worst_case(results: Sequence[FaultResult]) -> str:
    labels_by_field = {
        "heard_s": "heard",
        "felt_s": "felt",
        "withdrawn_s": "walk withdrawn",
        "recovered_s": "recovery",
        "ended_s": "ended",
    }
    clauses = []
    for field_name, label in labels_by_field.items():
        if latencies_s := [value for result in results if (value := getattr(result, field_name)) is not None]:
            clauses.append(f"{label} {max(latencies_s):.2f} s")
    line = f"{results[0].fault}: {', '.join(clauses)}."
    if problems := dict.fromkeys(problem for result in results for problem in result.problems):
        line += f" Missed: {'; '.join(problems)}."
    return line
