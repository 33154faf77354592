"""How a server is set."""

from dataclasses import dataclass, field
from random import Random, SystemRandom


@dataclass(frozen=True)
class Settings:
    lease: float = 30
    stall_after: float = 3600
    scrub: bool = True
    random: Random = field(default_factory=SystemRandom)
    """The source of ids and jitter. Tests give a seeded one."""

    @property
    def tick(self) -> float:
        """Seconds between checks for what time alone changes: expired leases, and tasks that fall due."""
        return min(0.5, self.lease / 10)
