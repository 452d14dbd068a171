"""Which notices the wearer gets, by profile and by situation. No rule here changes a warning of a certain collision."""

from collections.abc import Sequence
from dataclasses import replace

from wearable.config import Profile
from wearable.messages import Hazard, HazardKind, WarningLevel
from wearable.object_classes import GuideDogRule, ObjectGroup, get_hazard_class
from wearable.walkway_messages import WearerState

_CENTRAL_FIELD_DEG = 10.0
"""Tunnel vision covers about this angle to either side."""
_PERIPHERAL_CLEARANCE_M = 1.7
_MAX_WALKING_CLOSING_SPEED_M_S = 1.6
"""A person who closes faster than this is walking towards the wearer, and can see them."""
_ONCOMING_NOTICE_TTC_S = 2.7
_MAX_KERB_CLEARANCE_M = 1.5


def is_pedestrian(hazard: Hazard) -> bool:
    """Return whether `hazard` is a person at no more than walking speed."""
    return get_hazard_class(hazard).group is ObjectGroup.PERSON and not hazard.is_fast


def is_peripheral_pass(profile: Profile, bearing_deg: float, max_clearance_m: float) -> bool:
    """Return whether the low-vision profile adds a notice for an object outside the central visual field."""
    is_peripheral = abs(bearing_deg) > _CENTRAL_FIELD_DEG
    return profile == "low-vision" and is_peripheral and max_clearance_m <= _PERIPHERAL_CLEARANCE_M


def is_notice_suppressed(profile: Profile, hazard: Hazard) -> bool:
    """A guide dog steers round static objects and slow passers-by, but cannot judge traffic."""
    if profile != "guide-dog" or hazard.level is not WarningLevel.NOTICE or hazard.is_fast:
        return False
    rule = get_hazard_class(hazard).guide_dog_rule
    is_passing = not hazard.is_on_collision_course
    return rule is GuideDogRule.SUPPRESS or (rule is GuideDogRule.SUPPRESS_IF_PASSING and is_passing)


def mutes_passers_by(profile: Profile, is_crowded: bool) -> bool:
    """Return whether people who will pass close are given by vibration alone. Tunnel vision needs their direction."""
    return is_crowded and profile != "low-vision"


def suppress_expected_hazards(
    hazards: Sequence[Hazard], profile: Profile, is_crowded: bool, wearer_state: WearerState
) -> list[Hazard]:
    """Return `hazards` with no warning level for those that the situation makes routine."""
    return [
        replace(hazard, level=WarningLevel.NONE, is_on_collision_course=False)
        if hazard.level
        and hazard.kind is HazardKind.OBJECT
        and ((is_crowded and _is_routine_in_crowd(hazard, profile)) or _is_routine_at_kerb(hazard, wearer_state))
        else hazard
        for hazard in hazards
    ]


def _is_routine_in_crowd(hazard: Hazard, profile: Profile) -> bool:
    """Sighted people nearly always step aside, unless they are standing still or facing away."""
    if not is_pedestrian(hazard) or hazard.level is WarningLevel.URGENT:
        return False
    if profile == "guide-dog":
        return True
    if not hazard.is_on_collision_course:
        return False  # see mutes_passers_by
    is_oncoming = hazard.closing_speed_m_s > _MAX_WALKING_CLOSING_SPEED_M_S
    return is_oncoming and hazard.ttc_s is not None and hazard.ttc_s > _ONCOMING_NOTICE_TTC_S


def _is_routine_at_kerb(hazard: Hazard, wearer_state: WearerState) -> bool:
    """For a wearer who stands off the road, a vehicle that passes, or turns past, is ordinary traffic.

    An unknown location may be the road, where a vehicle that is turning onto a collision course must be announced.
    """
    is_waiting = wearer_state.motion == "standing" and wearer_state.location != "road"
    is_turning_past = wearer_state.location != "unknown" and hazard.clearance_m > _MAX_KERB_CLEARANCE_M
    will_pass = not hazard.is_on_collision_course or is_turning_past
    return is_waiting and will_pass and get_hazard_class(hazard).group is ObjectGroup.VEHICLE
