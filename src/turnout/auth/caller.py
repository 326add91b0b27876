"""Who is at the other end."""

from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class Principal:
    role: str
    method: str = "none"
    """How it proved that: `token`, `tls`, `basic`, or `none` for the anonymous role."""
    expires_at_s: float | None = None


UNCHECKED: Final = Principal("")
"""Everyone, while authentication is off."""
