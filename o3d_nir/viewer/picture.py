"""Draws a scene with no display, GPU or Open3D."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial import KDTree

from o3d_nir.cloud import Array
from o3d_nir.files import atomic_output
from o3d_nir.rendering import Backend, Camera, rasterize
from o3d_nir.rendering.raster import ONE_PIXEL
from o3d_nir.viewer.scene import COLOR_ERROR, COLORS, GEOMETRY_ERROR, HEIGHT, Layer, Scene

_FOOTER, _OVERSAMPLING = 104, 2
_BACKGROUND, _TITLE, _CAPTION = (18, 21, 30), (240, 242, 246), (160, 168, 184)
_DISTANCE = 4  # from the eye to the cloud, in the cloud's diagonals
_LARGEST_RADIUS = 16  # pixels
_UNITS = {GEOMETRY_ERROR: "in the file's units", COLOR_ERROR: "in 8-bit levels"}


@dataclass(frozen=True)
class ColorScale:
    """Colours for the values from `low` to `high`. The rarest lie beyond, and take the ends' colours."""

    low: float
    high: float

    @classmethod
    def fit(cls, columns: Sequence[Array], from_zero: bool) -> ColorScale:
        values = np.concatenate(columns)
        low, high = np.quantile(values, (0 if from_zero else 0.005, 0.995))
        if low == high:
            low, high = values.min(), values.max()
        return cls(0.0 if from_zero else float(low), float(high))

    def colors(self, values: Array) -> Array:
        shares = (values - self.low) / (self.high - self.low or 1)
        # The darkest part of the map would vanish in the background.
        return colormaps["turbo"](0.07 + 0.88 * shares.clip(0, 1), bytes=True)[..., :3]


@dataclass(frozen=True)
class Panel:
    image: Image.Image
    title: str
    caption: str
    scale: ColorScale | None = None


class Renderer:
    """Draws each layer through one camera, with the size of point that suits the first."""

    def __init__(self, scene: Scene, side: int, backend: Backend = "torch") -> None:
        self._camera, pixels_per_unit = _frame(scene, side * _OVERSAMPLING)
        radius = 0.95 * pixels_per_unit * _spacing(scene.layers[0].points)
        radius = min(max(radius, ONE_PIXEL * _OVERSAMPLING), _LARGEST_RADIUS)
        self._seen = {
            id(layer): rasterize(layer.points, self._camera, radius, backend) for layer in scene.layers
        }
        self._step, self._pixels_per_unit = round(radius) + 1, pixels_per_unit

    def paint(self, layer: Layer, attribute: str, scale: ColorScale | None = None) -> Image.Image:
        seen = self._seen[id(layer)]
        values = layer.attributes[attribute][seen]
        colors = scale.colors(values) if scale else values
        if attribute == HEIGHT:  # which alone shows nothing of a shape
            colors = colors * self._relief(layer.points, seen)[..., None]
        pixels = np.where(seen[..., None] < 0, _BACKGROUND, colors).astype(np.uint8)
        return Image.fromarray(pixels).reduce(_OVERSAMPLING)

    def _relief(self, points: Array, seen: Array) -> Array:
        """From 0 to 1 for each pixel: darker where its neighbours are nearer to the eye."""
        depth = self._camera.to_camera(points[seen])[..., 2] * self._pixels_per_unit
        depth[seen < 0] = depth.max()
        around = (np.roll(depth, step, axis) for step in (-self._step, self._step) for axis in (0, 1))
        behind = sum(np.maximum(depth - other, 0) for other in around)
        return 0.35 + 0.65 * np.exp(-0.25 * behind / self._step)


def draw(scene: Scene, attribute: str | None = None, backend: Backend = "torch") -> Image.Image:
    """A row for each layer: its `attribute`, and its errors if it has them."""
    errors = (name for name in _UNITS if name in scene.layers[0].attributes)
    shown = list(dict.fromkeys([scene.choose(attribute), *errors]))
    painter = Renderer(scene, 1000 if len(scene.layers) == 1 else 600, backend)
    scales = {
        name: ColorScale.fit([layer.attributes[name] for layer in scene.layers], name in _UNITS)
        for name in shown
        if name != COLORS
    }

    def panel(layer: Layer, name: str) -> Panel:
        values, image = layer.attributes[name], painter.paint(layer, name, scales.get(name))
        if name in _UNITS:
            caption = f"mean {values.mean():.3g}, worst {values.max():.3g}, {_UNITS[name]}"
            return Panel(image, name.capitalize(), caption, scales[name])
        caption = f"{len(values):,} points{' of a preview' * scene.is_preview}"
        return Panel(image, layer.name, caption + f", by {name}" * (name != COLORS), scales.get(name))

    return sheet([[panel(layer, name) for name in shown] for layer in scene.layers])


def save(picture: Image.Image, path: Path, force: bool = False) -> None:
    with atomic_output(path, force) as file:
        picture.save(file, "PNG")


def check_backend(backend: Backend) -> None:
    """Refuse one that is not installed, before the work that would need it."""
    rasterize(np.array([[0.0, 0.0, 1.0]]), Camera(np.eye(3), 1, 1), backend=backend)


def sheet(rows: Sequence[Sequence[Panel]]) -> Image.Image:
    """Panels of one size, each above its words."""
    width, height = rows[0][0].image.size
    page = Image.new("RGB", (width * len(rows[0]), (height + _FOOTER) * len(rows)), _BACKGROUND)
    pen = ImageDraw.Draw(page)

    def write(x: float, y: float, text: str, size: int, color: tuple[int, ...], anchor: str = "mm") -> None:
        font, text = ImageFont.load_default(size), "".join(c if c.isprintable() else "?" for c in text)
        while font.getlength(text) > 0.95 * width:
            text = "..." + text[4:]
        pen.text((x, y), text, color, font, anchor)

    for line, row in enumerate(rows):
        for column, panel in enumerate(row):
            left, top = column * width, line * (height + _FOOTER)
            middle, bottom = left + width // 2, top + height
            page.paste(panel.image, (left, top))
            write(middle, bottom + 14, panel.title, 26, _TITLE)
            write(middle, bottom + 46, panel.caption, 19, _CAPTION)
            if scale := panel.scale:
                bar = scale.colors(np.tile(np.linspace(scale.low, scale.high, 240), (10, 1)))
                page.paste(Image.fromarray(bar), (middle - 120, bottom + 70))
                write(middle - 128, bottom + 75, f"{scale.low:.4g}", 16, _CAPTION, "rm")
                write(middle + 128, bottom + 75, f"{scale.high:.4g}", 16, _CAPTION, "lm")
    return page


def _frame(scene: Scene, side: int) -> tuple[Camera, float]:
    """A camera that the scene fills, and its pixels for a unit of length at the scene's middle."""
    body = scene.body()
    low, high = body.min(axis=0), body.max(axis=0)
    centre, distance = (low + high) / 2, _DISTANCE * (float(np.linalg.norm(high - low)) or 1)
    wide = Camera.look_at(centre + distance * scene.front, centre, scene.upward, 30, side, side)
    places = wide.project(body)
    low, high = places.min(axis=0), places.max(axis=0)
    span = (high - low).max() / 0.92 or side
    left, top = (low + high - span) / 2
    camera = wide.window(left, top, span, side)
    return camera, camera.intrinsics[0, 0] / distance


def _spacing(points: Array) -> float:
    """The usual distance between neighbours, were the points spread evenly on a surface."""
    some = points[np.random.default_rng(0).random(len(points)) < 50_000 / len(points)]
    rank = min(8, len(some) - 1)
    if not rank:
        return np.inf
    reach = np.median(KDTree(some).query(some[:: len(some) // 2000 + 1], [rank + 1])[0])
    return float(reach * np.sqrt(np.pi / rank * len(some) / len(points)))
