"""What each pattern of scan can give. A recipe returns one result, or raises `Unmeasurable`."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.measure import lines, membrane, regions, rim
from cohort_engine.measure.membrane import Section
from cohort_engine.measure.regions import Region
from cohort_engine.measure.retina import Retina, Unmeasurable, surface_um, to_right_eye
from cohort_engine.measure.thickness import MAP_AXIS_MM, Thickness
from cohort_engine.schema.disc import CIRCLE_SECTORS, LAYERS, LEE_RINGS_MM, LEE_SECTORS, QUADRANTS, RIM_SECTORS
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.geometry import polygon_area, polygon_centroid, polygon_radius

Recipes = dict[str, Callable[[], Any]]
_LEE_RING_WIDTH_MM = 0.05


class Measurer:
    """`measures` are columns of the table. `arrays` each give named arrays of the scan's dataset."""

    def __init__(self, scan: xr.Dataset, settings: MeasureSettings, magnification: float) -> None:
        self.scan, self.settings, self.magnification = scan, settings, magnification
        self.pattern, self.max_gap = scan.attrs["pattern"], settings.max_gap_fraction
        self.thickness = cache(lambda layer: Thickness(self.retina, layer))
        self.measures: Recipes = {}
        self.arrays: Recipes = {}
        self.context: Recipes = {}  # Columns that describe the measuring, and are kept when measures are not.
        if self.pattern == "circle":
            self._add_own_circle()
            return
        self._add_membrane()
        if self.pattern in ("cube", "radial"):
            self._add_opening()
            self._add_volumes()
            for layer in LAYERS:
                self._add_layer(layer)
        if self.pattern == "cube":
            self._add_cube()

    @cached_property
    def retina(self) -> Retina:
        build = Retina.of if self.pattern == "cube" else lines.retina_of_radials
        return build(self.scan, self.magnification)

    @cached_property
    def _chords(self) -> list[lines.Chord]:
        return lines.chords_of(self.scan, self.magnification)

    @cached_property
    def _section(self) -> Section:
        if self.pattern != "cube":
            return Section.of_lines(self._chords, surface_um(self.scan, "rpe_bottom"))
        if "raster_section_mm" not in self.scan:
            return Section.of_cube(self.retina)
        nasal = to_right_eye(self.scan, self.magnification)[0]
        x, depth = self.scan["raster_section_mm"].to_numpy().astype(float)
        ends = np.array([self.scan.attrs["raster_bmo_left_mm"], self.scan.attrs["raster_bmo_right_mm"]])
        return Section.between(nasal * x, depth, nasal * ends)

    def _add(
        self,
        names: tuple[str | None, str],
        region: Callable[[], Region],
        reduce: Callable[[Region, float], float],
        sectors: Mapping[str, tuple[int, int]],
    ) -> None:
        """`names` are the whole region's column, and the pattern of its sectors' columns."""
        region = cache(region)

        def of_sector(degrees: tuple[int, int]) -> float:
            return reduce(region().sector(degrees), self.max_gap)

        if names[0]:
            self.measures[names[0]] = lambda: reduce(region(), self.max_gap)
        self.measures |= {names[1].format(name): partial(of_sector, degrees) for name, degrees in sectors.items()}

    def _add_circle(self, layer: str, circle: Callable[[], Region]) -> None:
        circle = cache(circle)
        self._add((f"p{layer}_um", f"p{layer}_{{}}_um"), circle, Region.mean, CIRCLE_SECTORS)
        self.arrays[f"{layer} profile"] = lambda: {f"{layer}_tsnit_um": circle().tsnit_profile()}

    def _add_own_circle(self) -> None:
        length_mm = self.scan.sizes["ascan"] * self.scan.attrs["spacing_x_um"] / 1000
        self.context["circle_diameter_mm"] = lambda: self.magnification * length_mm / np.pi
        x, y = lines.positions_mm(self.scan, self.magnification)[:, 0]
        angle = np.arctan2(y - y.mean(), x - x.mean())
        for layer, (top, bottom, _) in LAYERS.items():
            thickness = np.maximum(surface_um(self.scan, bottom) - surface_um(self.scan, top), 0)[0]
            self._add_circle(layer, partial(regions.around, angle, thickness))

    def _add_membrane(self) -> None:
        def width() -> float:
            if self.pattern == "cube":
                return float(np.ptp(self.retina.bmo_mm[0] - self.retina.centre_mm[0]))
            return max(chord.width_mm for chord in self._chords)

        def angle(side: str) -> float:
            return self._section.angle_deg(side)

        self.measures["bmo_width_mm"] = width
        self.measures |= {f"bm_angle_{side}_deg": partial(angle, side) for side in membrane.SIDES}
        self.arrays["landmarks_2d"] = lambda: {"landmarks_2d": self._section.landmarks()}

    def _add_layer(self, layer: str) -> None:
        radius = self.settings.circle_diameter_mm / 2

        def ring(inner: float, outer: float) -> Region:
            def edges(angle: NDArray) -> tuple[NDArray, NDArray]:
                return self.retina.bmo_radius_mm(angle) + inner, self.retina.bmo_radius_mm(angle) + outer

            return regions.between(self.thickness(layer).closest_at, self.retina.centre_mm, edges, _LEE_RING_WIDTH_MM)

        def closest() -> float:
            return regions.circle(self.retina, self.thickness(layer).closest_at, radius).mean(self.max_gap)

        self.context["circle_diameter_mm"] = lambda: 2 * radius
        self._add_circle(layer, lambda: regions.circle(self.retina, self.thickness(layer).axial.at, radius))
        self.measures[f"p{layer}_closest_um"] = closest
        for name, edges in LEE_RINGS_MM.items():
            self._add((None, f"{layer}_{name}_{{}}_um"), partial(ring, *edges), Region.mean, LEE_SECTORS)
        self.arrays[f"{layer} maps"] = lambda: {"x": MAP_AXIS_MM, "y": MAP_AXIS_MM, **self.thickness(layer).maps()}

    def _add_opening(self) -> None:
        @cache
        def least() -> rim.Rim:
            if self.pattern == "cube":
                return rim.rim_of_cube(self.retina)
            return rim.rim_of_radials(self.retina, self._chords, surface_um(self.scan, "ilm"))

        @cache
        def cup() -> Region:
            heights = self._within(self._height_um, lambda angle: self.retina.bmo_radius_mm(angle))
            return heights._replace(values=np.maximum(-heights.values, 0))

        self.measures |= {
            "bmo_area_mm2": lambda: self.retina.bmo_area_mm2,
            "bmo_major_axis_mm": lambda: 2 * self.retina.bmo_ellipse.major,
            "bmo_minor_axis_mm": lambda: 2 * self.retina.bmo_ellipse.minor,
            "cup_depth_um": lambda: cup().peak(self.max_gap),
            "cup_volume_mm3": lambda: cup().volume_mm3(self.max_gap),
            "onh_height_um": lambda: self._within(self._height_um).peak(self.max_gap),
        }
        self._add(("bmo_mrw_um", "bmo_mrw_{}_um"), lambda: least().width_um, Region.mean, RIM_SECTORS)
        self._add(("bmo_mra_mm2", "bmo_mra_{}_mm2"), lambda: least().area_mm2, Region.total, RIM_SECTORS)

    def _add_volumes(self) -> None:
        names = "volume_peripapillary_mm3", "volume_{}_mm3"
        self._add(names, lambda: self._within(self.thickness("trt").axial.at), Region.volume_mm3, QUADRANTS)

    def _add_cube(self) -> None:
        field = cache(lambda: regions.field(self.thickness("trt").axial, self.magnification))

        def outline() -> NDArray:
            if "swollen_outline_mm" not in self.scan:
                raise Unmeasurable("the disc's shadow has no edge within the scan")
            return self.scan["swollen_outline_mm"].to_numpy() * to_right_eye(self.scan, self.magnification)[:, None]

        def swollen() -> Region:
            points = outline()
            centre, sample = polygon_centroid(points), self.thickness("trt").axial.at
            return regions.between(sample, centre, lambda angle: (0, polygon_radius(points, centre, angle)))

        self.context["onh_coverage"] = lambda: field().coverage
        self.measures["onh_volume_mm3"] = lambda: field().volume_mm3(self.max_gap)
        self.measures["swollen_area_mm2"] = lambda: polygon_area(outline())
        self._add(("swollen_volume_mm3", "swollen_volume_{}_mm3"), swollen, Region.volume_mm3, QUADRANTS)
        self.arrays["landmarks_3d"] = lambda: {"landmarks_3d": membrane.landmarks_3d(self.retina)}

    def _within(self, sample: regions.Sampler, radius_mm: Callable[[NDArray], NDArray] | None = None) -> Region:
        """About the BMO's centroid, out to `radius_mm` or else the circle."""
        circle = self.settings.circle_diameter_mm / 2
        return regions.between(sample, self.retina.centre_mm, lambda at: (0, radius_mm(at) if radius_mm else circle))

    def _height_um(self, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """Of the ILM above the BMO's plane, along the beam."""
        (slope_x, slope_y, depth), centre = self.retina.bmo_plane, self.retina.centre_mm
        ilm, seen = self.retina.ilm.at(x, y)
        return 1000 * (depth + slope_x * (x - centre[0]) + slope_y * (y - centre[1])) - ilm, seen
