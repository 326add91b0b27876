"""How a move's progress record tells a step that keeps failing from one that has failed once. No I/O."""

from typing import Final, Self

import msgspec

_REPEATED_MS: Final = 3000
_REMEMBERED_MS: Final = 15_000
"""Three times the driver's longest pause between two tries."""
_SAME_TROUBLE_MS: Final = 330_000
"""A try may take as long as the longest timeout of a call."""


class StepFailure(msgspec.Struct, frozen=True, rename="camel"):
    """A run of failures of one step, with the reason for the last."""

    reason: str
    first_ms: int
    last_ms: int
    expires_ms: int
    """If the step has not failed again by then, it has got past that trouble."""

    @classmethod
    def after(cls, earlier: Self | None, reason: str, now_ms: int) -> Self:
        if not earlier or now_ms - earlier.last_ms > _SAME_TROUBLE_MS:
            return cls(reason, now_ms, now_ms, now_ms)
        return cls(reason, earlier.first_ms, now_ms, now_ms + _REMEMBERED_MS + now_ms - earlier.last_ms)

    def persists(self, now_ms: int) -> bool:
        return self.last_ms - self.first_ms >= _REPEATED_MS and now_ms < self.expires_ms
