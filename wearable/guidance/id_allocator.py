"""Allocation of track and hazard ids."""


class IdAllocator:
    """Allocates 1, 2, 3 and so on. All hazard sources share one allocator, so that their ids never collide."""

    def __init__(self) -> None:
        self._last_id = 0

    def allocate_id(self) -> int:
        self._last_id += 1
        return self._last_id
