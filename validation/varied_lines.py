"""Simulated B-scans that vary far more than real ones are expected to, for fitting the RNFL's network.

Each runs outwards from the disc, or past it, and is flat on Bruch's membrane, as the bands that are searched are.
Thicknesses are in µm and brightness in dB against the pigment epithelium. Every range is set wide about normal
anatomy and the physics of OCT. None is fitted to a real scan.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.grid import FAR_UM
from cohort_engine.segment.volume import Volume

# Ganglion cells, inner plexiform, inner nuclear, outer plexiform and outer nuclear layers.
MIDDLE_UM = np.array([(16, 36), (22, 36), (22, 36), (18, 30), (40, 62)])
# What each of those gains towards the macula.
MACULAR_UM = np.array([35, 12, 12, 6, 15])
# External limiting membrane, myoid zone, ellipsoid zone, outer segments and pigment epithelium.
OUTER_UM = np.array([(4, 7), (10, 17), (11, 17), (8, 17), (24, 36)])
DB_PER_NEPER = 8.686  # There and back.


class Line(NamedTuple):
    """Maps are `(1, ascan)`. `ilm_um` and `membrane_um` err as a search's would; `rnfl_bottom_um` is exact."""

    volume: Volume
    ilm_um: np.ndarray
    membrane_um: np.ndarray
    from_disc_um: np.ndarray
    rnfl_bottom_um: np.ndarray


class Draw:
    """Random numbers, and random smooth functions of position along one line."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.between = self.rng.uniform
        self.ascan_um, self.row_um = self.between(11, 30), self.between(2.5, 4)
        self.along_um = np.arange(-250, self.between(2000, 5200), self.ascan_um)

    def chance(self, probability):
        return self.rng.random() < probability

    def factor(self, low, high):
        return np.exp(self.between(np.log(low), np.log(high)))

    def wave(self, length_um):
        """Unit variance, changing over about this length."""
        rates, phases = self.rng.normal(0, 1.5 / length_um, (6, 1)), self.between(0, 2 * np.pi, (6, 1))
        return np.cos(rates * self.along_um + phases).sum(axis=0) / np.sqrt(3)

    def patch(self, narrowest_um, widest_um):
        centre = self.along_um[-1] * self.rng.random() ** 1.5
        return np.exp(-(((self.along_um - centre) / self.between(narrowest_um, widest_um)) ** 4))

    def grain(self, shape, depth_um, width_um):
        sigma = depth_um / self.row_um, width_um / self.ascan_um
        field = ndimage.gaussian_filter(self.rng.standard_normal(shape, np.float32), sigma, truncate=2.5)
        return field / field.std()


def varied_line(seed):
    draw = Draw(seed)
    from_disc = np.maximum(draw.along_um, 0)
    if passes_by := draw.chance(0.2):
        from_disc = np.maximum(draw.between(700, 2000) + draw.between(0, 200) * draw.wave(2000), 300)
    slope = np.abs(draw.factor(0.03, 0.45) * (draw.wave(2500) + draw.between(0, 0.6) * from_disc / 1000)).clip(0, 1.2)
    thickness = _thicknesses(draw, from_disc) * np.hypot(1, slope)
    split = _schisis(draw, thickness)
    vessels = _vessels(draw, from_disc)
    for chord, _, _ in vessels:
        thickness[0] += draw.between(0, 0.3) * ndimage.gaussian_filter1d(chord, 40 / draw.ascan_um)
    membrane = thickness.sum(axis=0).max() + draw.between(150, 300) + 3 * draw.wave(500)
    tops = membrane - np.vstack([np.cumsum(thickness[::-1], axis=0)[::-1], 0 * membrane])
    # The boundaries within the retina ripple more than its surfaces.
    tops[1:6] += draw.between(0, 3) * (draw.wave(120) + 0.5 * np.array([draw.wave(60) for _ in range(5)]))
    tops = np.maximum.accumulate(tops, axis=0)
    image = _display(draw, _backscatter(draw, tops, slope, vessels, split))

    spacing = {"spacing_x_um": draw.ascan_um, "spacing_y_um": draw.ascan_um, "spacing_z_um": draw.row_um}
    # One B-scan stands in for a cube, whose bands are coarser.
    scan = make_dataset({"image": image[None]}, pattern="cube" if draw.chance(0.25) else "line", **spacing)
    ilm = tops[0] + draw.between(-8, 2) + draw.between(0, 2.5) * draw.wave(150)
    found = membrane + draw.between(-4, 6) + draw.between(0, 3) * draw.wave(400)
    truth = np.where(from_disc > 0, tops[1], np.nan)
    if passes_by and draw.chance(0.5):
        from_disc = np.full_like(from_disc, FAR_UM)
    return Line(Volume.of(scan, SegmentSettings()), ilm[None], found[None], from_disc[None], truth[None])


def _thicknesses(draw, from_disc_um):
    """`(layer, ascan)`, from the nerve fibres to the pigment epithelium."""
    # The same fibres spread over an ever longer circle, 1.73 mm in radius where their thickness is usually given.
    on_circle = draw.between(25, 160) if draw.chance(0.85) else draw.between(3, 40)
    fibres = on_circle * (1730 / (np.hypot(from_disc_um, 150) + 850)) ** draw.between(0.6, 1.4)
    # Glia and capillaries remain where no fibre does.
    fibres += draw.between(12, 32)
    fibres *= np.exp(draw.between(0.03, 0.25) * draw.wave(900) + 0.04 * draw.wave(150))
    # Below the fibres, a retina on the circle is 225 µm thick (Wang 2016, Table 7.2), and most are close to that.
    spread = 0.15 if draw.chance(0.15) else 0.04
    middle = draw.between(*MIDDLE_UM.T)[:, None] * np.exp(spread * (draw.rng.normal() + draw.wave(900)))
    middle = middle * np.exp(draw.between(0.05, 0.15) * np.array([draw.wave(800) for _ in MIDDLE_UM]))
    if draw.chance(0.3):
        from_fovea = np.hypot(from_disc_um - draw.between(3200, 4200), draw.between(0, 1200))
        macula = np.exp(-((from_fovea / 2100) ** 2))
        middle += draw.between(0.4, 1.1) * MACULAR_UM[:, None] * macula
        middle[:4] *= 1 - 0.9 * np.exp(-((from_fovea / 450) ** 2))
        fibres *= 1 - draw.between(0.5, 0.95) * macula
    else:
        middle *= 1 - draw.between(0, 0.05) * np.maximum(from_disc_um - 1000, 0) / 1000
    if draw.chance(0.25):
        dome = draw.factor(60, 1100) * np.exp(
            -(((from_disc_um + 800) / draw.between(1300, 2400)) ** draw.between(2, 4))
        )
        fibres += dome
        middle *= 1 + draw.between(0, 0.45) * dome / middle.sum(axis=0)
    # The other layers end at the disc, and fibres fill some or all of their room.
    reach = np.clip((from_disc_um + draw.between(0, 200) * draw.chance(0.6)) / draw.between(60, 400), 0, 1)
    kept = reach * reach * (3 - 2 * reach) if draw.chance(0.5) else np.sqrt(reach * (2 - reach))
    fibres += draw.between(0, 1) * (1 - kept) * middle.sum(axis=0)
    outer = (
        draw.between(*OUTER_UM.T)[:, None]
        * (1 + 0.03 * draw.wave(900))
        * (1 - draw.between(0, 0.02) * from_disc_um / 1000)
    )
    outer[:2] *= kept
    return np.vstack([np.maximum(fibres, 6), middle * kept, outer])


def _schisis(draw, thickness_um):
    """Widens a layer in place with fluid. Returns the layer, and the share of it that is fluid."""
    layer = draw.rng.choice([0, 1, 1, 3, 5, 5, 5])
    fluid = draw.between(20, 350 if layer == 5 else 110) * draw.patch(200, 1500) ** 0.5 * draw.chance(0.15)
    thickness_um[layer] += fluid
    return layer, fluid / np.maximum(thickness_um[layer], 1)


def _vessels(draw, from_disc_um):
    """The chord of each, its place between the ILM and the ganglion cells, and its attenuation in dB/µm."""
    vessels = []
    for _ in range(draw.rng.poisson(draw.along_um[-1] / 700)):
        at = int(from_disc_um.size * draw.rng.random() ** 1.5)
        radius = draw.factor(10, 70) * (1 - from_disc_um[at] / 10_000)
        # A vessel that runs nearly along the line is cut lengthwise.
        aside = (draw.along_um - draw.along_um[at]) * max(np.sin(draw.between(0, np.pi / 2)), 0.12)
        chord = 2 * np.sqrt(np.maximum(radius**2 - aside**2, 0))
        vessels.append((chord, (draw.between(0.4, 1.4), radius), draw.factor(0.01, 0.12)))
    return vessels


def _backscatter(draw, tops_um, slope, vessels, split):
    """The signal `(row, ascan)` in dB, and the noise floor."""
    plexiform = draw.between(-16, -6)
    nuclear = plexiform - draw.between(2, 7)
    outer_nuclear = nuclear - draw.between(-0.5, 4)
    # Fibres and photoreceptors reflect like aligned cylinders, so they fade faster than the rest with slope.
    fibres = draw.factor(1.5, 11) * np.exp(draw.between(0, 0.35) * draw.wave(700) - draw.between(0, 1.2) * slope) - 1
    ellipsoid = draw.between(-6, 2) - draw.between(0, 12) * slope + draw.wave(500)
    inner = [
        plexiform + fibres,
        plexiform - draw.factor(0.7, 5.5) + 0.8,
        plexiform,
        nuclear,
        plexiform + (nuclear - plexiform) * draw.between(-0.1, 0.75),
    ]
    outer = [outer_nuclear + draw.between(1, 7), outer_nuclear + draw.between(0, 2), np.maximum(ellipsoid, nuclear)]
    outer += [np.minimum(outer[2], 0) - draw.between(1, 8), 0, draw.between(-13, -4)]
    floor = plexiform - draw.between(7, 20)
    levels = np.array([floor - 8 + 0 * slope] + [db + 0.4 * draw.wave(400) for db in (*inner, outer_nuclear, *outer)])
    per_mm = [0, draw.factor(0.4, 4), *[draw.factor(0.2, 1.5)] * 9, draw.between(0, 6), draw.between(2, 8)]

    n_rows = int((tops_um.max() + draw.between(200, 350)) / draw.row_um)
    depth = (np.arange(n_rows, dtype=np.float32)[:, None] + 0.5) * draw.row_um
    # Layers interleave at their boundaries, and bundles of fibres reach down among the ganglion cells.
    widths = np.full(tops_um.shape, draw.row_um, np.float32)
    widths[0], widths[2:6] = draw.factor(3, 16), draw.between(3, 16, (4, 1))
    widths[1] = np.minimum(draw.between(4, 40) * np.exp(0.3 * draw.wave(400)), 0.8 * (tops_um[1] - tops_um[0]) + 3)
    passed = np.clip((depth - tops_um[:, None].astype(np.float32)) / widths[:, None] + 0.5, 0, 1)
    signal = levels[0] + np.einsum("lra,la->ra", passed, np.diff(levels, axis=0).astype(np.float32))
    loss = np.tensordot(np.diff(per_mm).astype(np.float32), passed, 1) * DB_PER_NEPER / 1000
    in_fibres = passed[0] - passed[1]
    signal += draw.grain(signal.shape, draw.between(3, 12), draw.factor(8, 50)) * (
        draw.between(0.3, 1.6) * in_fibres + draw.between(0.1, 0.7) * passed[1] + 2 * passed[-1]
    )
    # Faint bands that belong to no boundary.
    for _ in range(3):
        band = np.sin((depth - tops_um[draw.rng.integers(3)]) / draw.between(4, 16) + 2 * draw.wave(1000))
        signal += draw.between(0, 0.3) * band * passed[0]
    # The fibres may be brightest at their surface, or deep within.
    through = np.clip((depth - tops_um[0]) / (tops_um[1] - tops_um[0] + 10), 0, 1)
    signal += in_fibres * (through - 0.5) * (fibres * draw.between(-0.5, 0.3) + draw.between(0, 0.8) * draw.wave(500))
    signal += in_fibres * draw.between(-3, 3) * np.exp(-np.abs(depth - tops_um[0]) / draw.between(5, 16))

    layer, fluid = split
    if fluid.any():
        within = (depth - tops_um[layer]) / np.maximum(tops_um[layer + 1] - tops_um[layer], 1)
        cavity = (np.abs(within - fluid / 2 - draw.between(0.1, 0.9) * (1 - fluid)) < fluid / 2) & (draw.wave(25) < 0.7)
        signal, loss = np.where(cavity, floor, signal), np.where(cavity, 0, loss)
    for chord, (place, radius), db_per_um in vessels:
        centre = tops_um[0] + np.maximum(place * (tops_um[1] - tops_um[0]) - radius / 2, 0.8 * radius)
        blood = np.clip((chord / 2 - np.abs(depth - centre)) / 8, 0, 1)
        signal += blood * (plexiform + draw.between(2, 9) - signal)
        loss += blood * db_per_um
    signal -= np.cumsum(loss, axis=0) * draw.row_um
    signal += draw.between(0, 1.5) * draw.wave(1200) - draw.between(0, 8) * slope + 0.3 * draw.wave(20)
    signal -= draw.between(0, 10) * draw.patch(80, 500) * draw.chance(0.2)
    # Slope smears every edge, as does averaging frames that are not quite in register.
    sharp, smeared = (ndimage.gaussian_filter1d(signal, um / draw.row_um, 0) for um in draw.between((1.5, 5), (4.5, 9)))
    return sharp + np.minimum(slope, 1) * (smeared - sharp), floor


def _display(draw, backscatter):
    """Noise, speckle averaged over up to 100 frames, and a logarithmic or power-law grey scale."""
    signal, floor = backscatter
    decibels = 10 * np.log10(1 + 10 ** ((signal - floor) / 10))
    decibels += (
        4.3 / np.sqrt(draw.factor(1.5, 100)) * draw.grain(signal.shape, 2, 6) * np.minimum(0.6 + decibels / 15, 1)
    )
    power = draw.between(0.01, 0.35) if draw.chance(0.5) else 0.01
    grey = (10 ** (power * decibels / 10) - 1) / (10 ** (power * (np.percentile(decibels, 99.5) + 1) / 10) - 1)
    black = draw.between(0, 45)
    return np.clip(black + grey * (draw.between(190, 275) - black), 0, 255).astype(np.uint8)
