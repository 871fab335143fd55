"""A spinning lidar with random optics and noise, and the packets that it sends for one turn."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from o3d_nir.cloud import Array
from o3d_nir.codecs.scan.pretraining.scenery import Scenery

COUNTS = 36000


class Packets(NamedTuple):
    """`ticks` is (firings,). The others are (firings, lasers, 2): a pulse's extra and main return.

    A range of 0 is no return.
    """

    ticks: Array
    ranges: Array
    intensities: Array


@dataclass(frozen=True, eq=False)
class Simulator:
    """`elevations` and azimuth `offsets` are in degrees, in firing order. `pitch` is in hundredths of one.

    Ranges are `step` metres apart, with about that `noise`. `loss` is the share of pulses that never return.
    """

    elevations: Array
    offsets: Array
    pitch: int
    step: float = 0.004
    noise: float = 0.01
    loss: float = 0.02
    dual: bool = False

    @classmethod
    def random(cls, random: np.random.Generator) -> Self:
        count = int(random.choice([16, 32, 32, 40, 64, 64, 128]))
        spread, bend = np.linspace(-1, 1, count), random.uniform(0, 0.8) * (random.random() < 0.6)
        elevations = random.uniform(12, 30) * (spread * (1 - bend) + bend * spread**3) - random.uniform(0, 10)
        offsets = np.resize(random.uniform(-5, 5, random.choice([1, 1, 4, 8])), count)
        order = random.permutation(count) if random.random() < 0.5 else np.arange(count)
        return cls(
            elevations.round(3)[order],
            offsets.round(3)[order],
            int(random.choice([10, 16, 18, 20, 20, 20, 35, 40, 60])),
            float(random.choice([0.001, 0.002, 0.002, 0.004, 0.004, 0.004, 0.005, 0.01, 0.04])),
            _log_uniform(random, 0.002, 0.025),
            _log_uniform(random, 0.002, 0.3),
            bool(random.random() < 0.3),
        )

    def scan(self, scenery: Scenery, random: np.random.Generator, firings: int | None = None) -> Packets:
        """A whole turn, or only its first `firings`."""
        firings = firings or COUNTS // self.pitch
        jitter = random.choice([-1, 0, 1], firings, p=[0.05, 0.9, 0.05])
        ticks = (random.integers(COUNTS) + np.cumsum(self.pitch + jitter)) % COUNTS
        distances, albedos = self._look(scenery, ticks, 0.0, random)
        # A beam is wide, so at an edge it sees two surfaces, and may report a range between them.
        others = self._look(scenery, ticks, random.uniform(0.02, 0.12), random)[0]
        apart = np.abs(others - distances)
        blended = (apart < _log_uniform(random, 0.1, 1.5)) * random.random(apart.shape) * random.random()
        distances = distances + blended * (others - distances)

        strength = albedos * np.exp(_smooth(random, apart.shape, 0.9) * random.uniform(0.05, 0.5))
        faint = distances / np.sqrt(strength) / _log_uniform(random, 100, 600)
        lost = _smooth(random, apart.shape, random.uniform(0, 0.95)) + faint**2 > math.sqrt(
            -1.4 * math.log(self.loss)
        )
        spread = self.noise * (1 + 3 * faint) * strength ** -random.uniform(0, 0.25)
        spread *= np.exp(random.normal(0, 0.2, len(self.offsets)))
        both = np.stack([others * (self.dual & (apart > 0.8)), distances], axis=2)
        errors = np.stack([self._errors(random, apart.shape) * spread for _ in range(2)], axis=2)
        ranges = np.rint((both + errors) / self.step) * ((both > 0.2) & (both < 200) & ~lost[..., None])
        gains = _log_uniform(random, 60, 600) * np.exp(
            random.normal(0, random.uniform(0, 0.3), len(self.offsets))
        )
        levels = (gains * strength)[..., None] * [0.4, 1]
        levels = levels + random.normal(size=levels.shape) * _log_uniform(random, 0.05, 0.8) * np.sqrt(
            levels + 1
        )
        return Packets(ticks, ranges.clip(0).astype(np.int64), np.rint(levels).clip(0, 255).astype(np.uint8))

    def _look(self, scenery: Scenery, ticks: Array, aside: float, random: np.random.Generator) -> list[Array]:
        """(firings, lasers) distances and albedos, for beams turned `aside` by so many degrees."""
        azimuths = np.radians(ticks[:, None] / 100 + self.offsets + aside)
        elevations = np.radians(self.elevations + aside / 2) + 0 * azimuths
        level = np.cos(elevations)
        directions = np.stack(
            [level * np.cos(azimuths), level * np.sin(azimuths), np.sin(elevations)], axis=2
        )
        hits = scenery.cast(directions.reshape(-1, 3), random)
        return [np.minimum(values, 1e3).reshape(azimuths.shape) for values in hits]

    def _errors(self, random: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """In units of the noise: each pulse's own, a drift along the ring, and each laser's bias."""
        own = random.standard_t(random.uniform(4, 30), shape)
        drift = _smooth(random, shape, random.uniform(0.3, 0.95)) * random.uniform(0, 1) ** 2 * 1.5
        return np.asarray(own + drift + random.normal(0, random.uniform(0, 2), shape[1]))


def _log_uniform(random: np.random.Generator, least: float, most: float) -> float:
    return math.exp(random.uniform(math.log(least), math.log(most)))


def _smooth(random: np.random.Generator, shape: tuple[int, ...], memory: float) -> Array:
    """Unit normal noise, of which each firing keeps this share of the last one's."""
    noise = random.normal(size=shape)
    for firing in range(1, len(noise)):
        noise[firing] = memory * noise[firing - 1] + math.sqrt(1 - memory**2) * noise[firing]
    return noise
