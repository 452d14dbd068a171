"""Output formats that the live benchmarks share."""

import json
from collections.abc import Mapping

from wearable_bench.resource_usage import JSON_FORMAT_VERSION, describe_machine


def format_json_report(fields: Mapping[str, object]) -> str:
    """Return one JSON line with the format version, the machine and `fields`."""
    return json.dumps({"format": JSON_FORMAT_VERSION, "machine": describe_machine(), **fields})


def format_target_verdict(target: str, is_met: bool) -> str:
    return f"The target of {target} is {'met' if is_met else 'missed'}."
