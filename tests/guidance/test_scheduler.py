"""The scheduler's admission rules, alone and under the hazard announcer's requests."""

from itertools import pairwise

from builders import make_hazard
from hypothesis import given
from hypothesis import strategies as st

from wearable.events import CueKey
from wearable.guidance.cue_request import Admission, CueRequest
from wearable.guidance.hazards.announcer import HazardAnnouncer, HazardAnnouncerConfig
from wearable.guidance.scheduler import HUSH_DURATION_S, CueScheduler
from wearable.messages import Cue, HazardKind, WarningLevel

CUE_DURATION_S = 1.5
NOTICE = WarningLevel.NOTICE
URGENT = WarningLevel.URGENT


class SchedulerHarness:
    def __init__(self):
        self.scheduler = CueScheduler(lambda cue: CUE_DURATION_S)
        self.announcer = HazardAnnouncer(HazardAnnouncerConfig())

    def submit_cue(self, t, key, admission=Admission.BY_PRIORITY):
        return self.scheduler.submit([CueRequest(Cue(t, key), admission)])

    def submit_hush(self, t):
        return self.submit_cue(t, CueKey.HUSH, Admission.UP_TO_SIGNAL)

    def announce_hazards(self, t, hazards):
        started = self.scheduler.submit(self.announcer.request_cues(t, hazards, self.scheduler.status))
        if started is None:
            return None
        started.request.on_start(started)
        return started.cue

    def run_hazards(self, get_hazards, duration_s, start_t=0.0):
        times = (start_t + step / 20 for step in range(round(duration_s * 20)))
        return [cue for t in times if (cue := self.announce_hazards(t, get_hazards(t)))]


def run_intervals(duration_s, *intervals):
    """Return the cues for `intervals`, each a hazard with its start time and end time."""
    return SchedulerHarness().run_hazards(
        lambda t: [hazard for hazard, start_t, end_t in intervals if start_t <= t < end_t], duration_s
    )


def test_first_admissible_alternative_starts_and_reports_the_preempted_cue():
    harness = SchedulerHarness()
    assert harness.submit_cue(0, CueKey.READY).preempted_cue is None
    keys = (CueKey.HEARTBEAT, CueKey.FROZEN, CueKey.HOT)
    started = harness.scheduler.submit(CueRequest(Cue(1, key)) for key in keys)
    assert (started.cue.key, started.preempted_cue.key) == (CueKey.FROZEN, CueKey.READY)
    assert started.end_t == 1 + CUE_DURATION_S


def test_urgent_warning_preempts_a_signal_cue_and_not_the_reverse():
    harness = SchedulerHarness()
    assert harness.submit_cue(0, CueKey.WALK_STARTED, Admission.UP_TO_SIGNAL)
    assert harness.announce_hazards(0.1, [make_hazard(level=URGENT)])
    assert not harness.submit_cue(0.2, CueKey.DONT_WALK, Admission.UP_TO_SIGNAL)


def test_hazard_is_announced_once_per_level():
    cues = SchedulerHarness().run_hazards(lambda t: [make_hazard(level=URGENT if 5 <= t < 7 else NOTICE)], 20)
    assert [(cue.t, cue.key) for cue in cues] == [(0, "notice"), (5, "urgent")]


def test_group_of_people_gets_one_phrase():
    (cue,) = run_intervals(10, *[(make_hazard(index, distance_m=5 + index), 0, 10) for index in range(6)])
    assert cue.has_multiple_hazards


def test_urgent_warning_preempts_a_notice():
    cues = run_intervals(3, (make_hazard(), 0, 3), (make_hazard(2, URGENT, label="car"), 0.3, 3))
    assert [(cue.t, cue.key) for cue in cues] == [(0, "notice"), (0.3, "urgent")]


def test_notice_whose_hazard_disappears_while_pending_is_dropped():
    assert len(run_intervals(5, (make_hazard(), 0, 5), (make_hazard(2, label="dog"), 1, 1.4))) == 1


def test_expired_notice_only_vibrates_until_its_hazard_is_on_a_collision_course():
    passing_car = make_hazard(2, label="car", is_fast=True, is_on_collision_course=False)
    colliding_car = make_hazard(2, label="car", is_fast=True)
    cues = run_intervals(9, (make_hazard(), 0, 9), (passing_car, 0.1, 6), (colliding_car, 6, 9))
    assert [(cue.t, cue.is_audible) for cue in cues] == [(0, True), (2.5, False), (6, True)]


def test_passing_traffic_is_not_spaced_from_a_passer_by_unless_it_is_slow():
    def list_audibility(speed_m_s):
        car = make_hazard(2, label="car", is_fast=True, is_on_collision_course=False, closing_speed_m_s=speed_m_s)
        cues = run_intervals(8, (make_hazard(is_on_collision_course=False), 0, 8), (car, 4, 8))
        return [cue.is_audible for cue in cues]

    assert list_audibility(9) == [True, True]
    assert list_audibility(3) == [True, False]


def test_rate_limit_applies_to_notices_but_not_to_urgent_warnings():
    def count_audible_cues(level):
        cues = SchedulerHarness().run_hazards(lambda t: [make_hazard(int(t / 3), level)], 60)
        return sum(cue.is_audible for cue in cues)

    assert count_audible_cues(NOTICE) == 6
    assert count_audible_cues(URGENT) == 20


def test_hush_mutes_routine_speech_but_not_urgent_warnings_or_faults():
    harness = SchedulerHarness()
    assert harness.submit_hush(0).cue.key == "hush"
    assert [cue.is_audible for cue in harness.run_hazards(lambda t: [make_hazard()], 3, start_t=2)] == [False]
    assert harness.announce_hazards(6, [make_hazard(2, URGENT)]).is_audible
    assert harness.submit_hush(6.1) is None
    assert harness.submit_cue(9, CueKey.FROZEN).cue.is_audible
    assert harness.announce_hazards(HUSH_DURATION_S + 7, [make_hazard(3)]).is_audible


def test_walkway_hazards_with_different_labels_are_announced_separately():
    pole = make_hazard(1, label="pole", kind=HazardKind.WALKWAY)
    stairs = make_hazard(2, label="stairs", kind=HazardKind.WALKWAY, ttc_s=None)
    cues = run_intervals(6, (stairs, 0, 6), (pole, 0, 6))
    assert [cue.hazard.label for cue in cues[:2]] == ["pole", "stairs"]


HAZARDS = st.builds(
    make_hazard,
    st.integers(0, 40),
    level=st.sampled_from(WarningLevel),
    label=st.sampled_from(["person", "car", "dog"]),
    direction=st.sampled_from(["left", "ahead", "right"]),
    is_on_collision_course=st.booleans(),
    ttc_s=st.sampled_from([None, 3.0]),
)
SEGMENTS = st.tuples(
    st.integers(1, 80), st.lists(HAZARDS, max_size=3, unique_by=lambda hazard: hazard.hazard_id), st.booleans()
)


@given(st.lists(SEGMENTS, min_size=20, max_size=60))
def test_any_hazard_sequence_obeys_the_rate_limit_and_notices_never_overlap(segments):
    harness = SchedulerHarness()
    step = 0
    audible_cues = []
    for step_count, hazards, may_hush in segments:
        if may_hush and step_count % 8 == 0 and (started := harness.submit_hush(step / 20)):
            audible_cues.append(started.cue)
        for _ in range(step_count):
            step += 1
            if cue := harness.announce_hazards(step / 20, hazards):
                assert cue.hazard in hazards
                if cue.is_audible:
                    audible_cues.append(cue)
    notice_times = [cue.t for cue in audible_cues if cue.key == "notice"]
    assert all(later - earlier > 60 for earlier, later in zip(notice_times, notice_times[6:], strict=False))
    assert all(
        later.t >= earlier.t + CUE_DURATION_S - 1e-9
        for earlier, later in pairwise(audible_cues)
        if later.key == "notice"
    )
