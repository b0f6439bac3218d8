"""What is measured of one contender."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Timing:
    """One contender on one row."""

    batches_us: list[float] = field(default_factory=list)
    first_us: float = 0.0
    peak_bytes: int = 0
    # How far its result is from the reference, as a share of that one's length.
    error: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.batches_us)

    @property
    def spread(self) -> float:
        """Half of the range of the middle half, as a share of the median."""
        if len(self.batches_us) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.batches_us, n=4)
        return (high - low) / 2 / self.median

    def add(self, other: "Timing") -> None:
        self.batches_us += other.batches_us
        self.first_us = self.first_us or other.first_us
        self.peak_bytes = other.peak_bytes
        self.error = max(self.error, other.error)
