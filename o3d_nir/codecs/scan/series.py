"""A chunk's series of integers: what each may be predicted from, and the bytes that say how it is."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from o3d_nir import wire
from o3d_nir.cloud import Array
from o3d_nir.codecs.scan import neighbours, packing, prediction
from o3d_nir.codecs.scan.prediction import CONTEXTS, GUIDES, INPUTS, LIMIT, OUTPUTS, PREDICTORS, VIEWS
from o3d_nir.entropy import arithmetic
from o3d_nir.entropy.arithmetic import Coder
from o3d_nir.entropy.mixing import MAX_LENGTH, Mixer
from o3d_nir.entropy.weights import Weights, layer_shapes
from o3d_nir.kernels.lanes import LANES
from o3d_nir.kernels.mlp import FRACTION, Mlp
from o3d_nir.kernels.trace import Trace

WINDOW = 24
"""A guide is one of this many latest series."""

ORDER, PLAN, SPACE, MATCH = SEARCHES = range(4)
"""Where neighbours come from: the order or rings, nearness in x and y or in space, or the first guide."""

PACKED, COUNTED, FITTED = range(3)
"""How a series is coded. FITTED + k names the section's k-th expert."""

MAX_SHIFT, MAX_UNIT, MAX_WIDTH, MAX_HIDDEN_LAYERS = 20, 40, 256, 4


class Guide(NamedTuple):
    """The series `distance` before this one. Where there is none, a guide is all zeros."""

    distance: int = 0
    view: int = prediction.VALUE
    shift: int = 0


@dataclass(frozen=True)
class Method:
    """`contexts` has a bit for each that is used, and `depth` is how many of a residual's bits they count."""

    predictor: int = prediction.LAST
    search: int = ORDER
    contexts: int = 1
    depth: int = 2
    unit: int = 0
    guides: tuple[Guide, ...] = ()

    def to_bytes(self) -> bytes:
        head = wire.uint(self.predictor * len(SEARCHES) + self.search, self.contexts, self.depth, self.unit)
        guides = (wire.uint(g.distance * len(VIEWS) + g.view) + wire.sint(g.shift) for g in self.guides)
        return head + wire.uint(len(self.guides)) + b"".join(guides)

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        predictor, search = divmod(reader.uint(len(PREDICTORS) * len(SEARCHES) - 1), len(SEARCHES))
        contexts, depth, unit = (
            reader.uint((1 << CONTEXTS) - 1),
            reader.uint(MAX_LENGTH),
            reader.uint(MAX_UNIT),
        )
        guides = tuple(
            Guide(*divmod(reader.uint((WINDOW + 1) * len(VIEWS) - 1), len(VIEWS)), reader.sint(MAX_SHIFT))
            for _ in range(reader.uint(GUIDES))
        )
        return cls(predictor, search, contexts, depth, unit, guides)


def shapes(hidden: Sequence[int]) -> list[tuple[int, ...]]:
    return layer_shapes([INPUTS, *hidden, OUTPUTS])


def _pack(tensors: Sequence[Array]) -> Mlp:
    padded = [np.pad(tensor, [(0, -size % LANES) for size in tensor.shape]) for tensor in tensors]
    return Mlp.pack(padded, ["dense"] * (len(tensors) // 2))


@cache
def _blank() -> Mlp:
    """Room for a network's inputs, for a walk that only traces them."""
    return _pack([np.zeros(shape, np.int64) for shape in shapes([])])


@dataclass(frozen=True, eq=False)
class Expert:
    """A method with a network, which all chunks share. It was fitted to the series numbered `slot`."""

    slot: int
    method: Method
    weights: Weights

    @cached_property
    def mlp(self) -> Mlp:
        return _pack(self.weights.fixed_point(FRACTION))

    def to_bytes(self) -> bytes:
        hidden = self.weights.hidden
        return wire.uint(self.slot, len(hidden), *hidden) + self.method.to_bytes() + self.weights.to_bytes()

    @classmethod
    def read(cls, reader: wire.Reader) -> Self:
        slot = reader.uint()
        hidden = [reader.uint(MAX_WIDTH, least=1) for _ in range(reader.uint(MAX_HIDDEN_LAYERS))]
        return cls(slot, Method.read(reader), Weights.read(reader, shapes(hidden)))


@dataclass(frozen=True, eq=False)
class Setting:
    """What is known when a series' turn comes: `earlier` ones, latest first, and the `searches` possible."""

    earlier: Sequence[Array]
    searches: Sequence[Callable[[], Array]]
    lines: Array

    def guide(self, distance: int) -> Array:
        return (
            self.earlier[distance - 1]
            if 0 < distance <= len(self.earlier)
            else np.zeros(len(self.lines), np.int64)
        )

    def allows(self, search: int) -> bool:
        return search == MATCH or search < len(self.searches)

    def near(self, search: int, lead: int) -> Array:
        """The neighbours, for a method whose first guide is `lead` series back."""
        return neighbours.by_match(self.guide(lead)) if search == MATCH else self.searches[search]()

    def walk(self, coder: Coder, values: Array, method: Method, mlp: Mlp | None, trace: Trace) -> None:
        """Write `values`, or read into them. They may be only the first rows."""
        wire.require(self.allows(method.search), "a field needs positions that come after it")
        first, second, third = (*method.guides, *[Guide()] * GUIDES)[:GUIDES]
        series = prediction.Series(
            values,
            self.near(method.search, first.distance),
            self.lines,
            (self.guide(first.distance), self.guide(second.distance), self.guide(third.distance)),
            (first.view, second.view, third.view),
            (first.shift, second.shift, third.shift),
            method.predictor,
            method.unit,
        )
        mixer = Mixer.start(method.contexts.bit_count(), len(values), mlp is not None)
        room = prediction.room(len(values), mlp is not None)
        network = (mlp or _blank()).fork()
        prediction.code_series(coder, series, mixer, method.contexts, method.depth, network, room, trace)
        wire.require(not arithmetic.is_spent(coder), "a field ends too early")

    def write(
        self, values: Array, method: Method, mlp: Mlp | None = None, trace: Trace | None = None
    ) -> bytes:
        coder = arithmetic.writer(capacity(values))
        self.walk(coder, values, method, mlp, trace or Trace.off())
        return arithmetic.finish(coder)

    def read(self, data: bytes, experts: Sequence[Expert]) -> Array:
        """A series of no bytes is all zeros."""
        reader, values = wire.Reader(data), np.zeros(len(self.lines), np.int64)
        if not data:
            return values
        if (how := reader.uint(FITTED + len(experts) - 1)) == PACKED:
            values = packing.unpack(reader, len(values))
            reader.finish()
            return values
        expert = experts[how - FITTED] if how >= FITTED else None
        method = expert.method if expert else Method.read(reader)
        self.walk(
            arithmetic.reader(reader.rest()), values, method, expert.mlp if expert else None, Trace.off()
        )
        return values


def capacity(values: Array) -> int:
    """Bytes enough for any residuals of these values. Pages that are not written cost nothing."""
    return 32 * values.size + 1024


class Scene:
    """What is known of a chunk so far. The encoder and the decoder tell it the same things in one order."""

    def __init__(self, rows: int, stride: int) -> None:
        self._earlier: deque[Array] = deque(maxlen=WINDOW)
        self._lines = np.zeros(rows, np.int64)
        self._searches: list[Callable[[], Array]] = [cache(lambda: neighbours.by_stride(rows, stride))]

    @property
    def setting(self) -> Setting:
        return Setting(tuple(self._earlier), tuple(self._searches), self._lines)

    def add(self, integers: Array) -> None:
        small = integers.min() >= -LIMIT and integers.max() <= LIMIT
        self._earlier.appendleft(np.ascontiguousarray(integers) if small else integers.clip(-LIMIT, LIMIT))

    def add_rings(self, bearings: Array, starts: Array) -> None:
        self.add_lines(starts, lambda: neighbours.by_ring(bearings, starts))

    def add_lines(self, starts: Array, search: Callable[[], Array]) -> None:
        """Each ring's first row and then the end, and what finds the neighbours among rings."""
        self._lines = np.arange(len(starts) - 1).repeat(np.diff(starts))
        self._searches[ORDER] = cache(search)

    def add_search(self, axes: Callable[[], list[Array]], level: int) -> None:
        """First x and y, then all three. Nothing is computed until a series asks."""
        self._searches.append(cache(lambda: neighbours.by_distance(axes(), level)))
