"""Layer segmentation on public scans, as they are and swollen by a known amount."""

import gzip
import re

import numpy as np
import pandas as pd
from layers_common import analyse, draw_bscan, draw_cube, new_page
from PIL import Image

from cohort_engine.schema.layers import RETINAL_SURFACES, SURFACES
from cohort_engine.simulate import swell

RNFL, ELLIPSOID, RPE, CHOROID, DISC = 26, 179, 204, 230, 255
LINE_UM, CUBE_UM, RADIAL_UM = (11.7, None, 2.6), (15, 15, 3.1), (5.7, None, 3.87)
GROSS_PX = 2 * pd.Series([3.0, 5.5, 3.0, 3.0], RETINAL_SURFACES)
SWELLING_UM = 400


def upper_edge(mask):
    return mask.argmax(axis=0)


def lower_edge(mask):
    return len(mask) - mask[::-1].argmax(axis=0)


def labelled_lines(data):
    """Each line's name, pixels, five surfaces in rows (NaN where not scored) and disc columns."""
    for file in sorted((data / "labelled-lines" / "images").glob("*.png")):
        mask = np.asarray(Image.open(file.parent.with_name("masks") / file.name))
        rnfl, ellipsoid, rpe, choroid = layers = [mask == label for label in (RNFL, ELLIPSOID, RPE, CHOROID)]
        disc = (mask == DISC).any(axis=0)
        scored = np.all([layer.any(axis=0) for layer in layers], axis=0) & ~disc & (upper_edge(rnfl) > 3)
        rows = [upper_edge(rnfl), lower_edge(rnfl), upper_edge(ellipsoid), lower_edge(rpe), lower_edge(choroid)]
        yield file.stem, np.asarray(Image.open(file)), np.where(scored, rows, np.nan), disc


def score_lines(cases, spacing_um, overlay):
    """A row for each `(name, image, truth in rows)`. The twelve worst are drawn."""
    rows, drawings = {}, {}
    for name, image, truth in cases:
        scan, row = analyse(image, "line", spacing_um, "OS" if "_L_" in str(name) else "OD")
        error = pd.DataFrame(np.abs(scan[list(SURFACES)].to_array()[:, 0].values / spacing_um[2] - truth).T)
        counts = {"valued": error.count().sum(), "scored": np.isfinite(truth).sum()}
        rows[name] = dict(zip(SURFACES, error.mean(), strict=True)) | counts | {"qc": row["qc"]}
        drawings[name] = scan, truth
    table = pd.DataFrame(rows).T.infer_objects()
    table["badness"] = (table[list(RETINAL_SURFACES)] / GROSS_PX).max(axis=1)
    figure, panels = new_page(3, 4)
    for axes, name in zip(panels, table.badness.nlargest(12).index, strict=False):
        draw_bscan(axes, drawings[name][0], 0, f"{name} ({table.qc[name]})", drawings[name][1])
    figure.savefig(overlay)
    return table


def summarise(title, table):
    gross, passed = table.badness > 1, table.qc == "pass"
    print(f"\n{title}: {len(table)} lines; per-scan mean absolute error in pixels")
    print(table[list(SURFACES)].quantile([0.5, 0.9]).round(2).to_string())
    print(
        f"{table.qc.value_counts().to_dict()}; scored columns with values {table.valued.sum() / table.scored.sum():.1%}"
    )
    print(f"gross errors: {(gross & passed).sum()} among `pass`, {(gross & ~passed).sum()} among the rest")


def lines(options):
    cases = (case[:3] for case in labelled_lines(options.data))
    table = score_lines(cases, LINE_UM, options.overlays / "lines.png")
    odd = np.array([int(name.split("_")[0]) % 2 for name in table.index], bool)
    for title, part in (("Real, tuning half", table[~odd]), ("Real, held-out half", table[odd]), ("Real, all", table)):
        summarise(title, part)


def radials(options):
    folder = options.data / "radial-and-circles"
    masks = np.frombuffer(gzip.decompress((folder / "segmentation.binary.gz").read_bytes()), np.uint8)
    cases = []
    for index, mask in enumerate(masks.reshape(27, 496, 768)[:24]):
        rnfl, membrane = np.isin(mask, (1, 5)), np.isin(mask, (2, 3, 6, 7, 8))
        truth = np.full((len(SURFACES), 768), np.nan)
        truth[:2] = np.where(rnfl.any(axis=0) & membrane.any(axis=0), [upper_edge(rnfl), lower_edge(rnfl)], np.nan)
        cases.append((f"radial {index}", np.asarray(Image.open(folder / f"OCT-0_{index}.png").convert("L")), truth))
    summarise("Real Spectralis radials", score_lines(cases, RADIAL_UM, options.overlays / "radials.png"))


def dome_um(distance_um):
    return SWELLING_UM * np.exp(-((np.abs(distance_um) / 1900) ** 3))


def swollen_lines(options):
    def cases():
        row_um = LINE_UM[2]
        for name, image, truth, disc in labelled_lines(options.data):
            if int(name.split("_")[0]) % 2 and disc.any():
                # The labels stop at the disc, so there the swelling is put under the ILM that was found.
                found = np.nan_to_num(analyse(image, "line", LINE_UM)[0].ilm.values)
                ilm = np.where(np.isfinite(truth[0]), truth[0] * row_um, found)
                fibres = np.where(np.isfinite(truth[1]), truth[1] * row_um, ilm + 80)
                extra = dome_um((np.arange(disc.size) - np.flatnonzero(disc).mean()) * LINE_UM[0])
                swollen, rise = swell(image[None], row_um, ilm, fibres, extra[None])
                truth[0] -= rise[0] / row_um
                yield name, swollen[0], np.where(truth[0] > 3, truth, np.nan)

    table = score_lines(cases(), LINE_UM, options.overlays / "swollen-lines.png")
    summarise(f"Real held-out lines, swollen by {SWELLING_UM} µm", table)


def cube(options):
    files = sorted((options.data / "onh-cube" / "bscans").iterdir(), key=lambda f: int(re.findall(r"\d+", f.stem)[-1]))
    image = np.stack([np.asarray(Image.open(file)) for file in files])
    before, row = analyse(image, "cube", CUBE_UM)
    draw_cube(before, options.overlays / "cube.png")
    print("\nReal cube:", {name: row[name] for name in ("prnfl_um", "ptrt_um", "qc", "qc_reasons")})

    headroom = round(SWELLING_UM / CUBE_UM[2])
    vitreous = np.resize(image[-40:, :60, :200], (len(image), headroom, image.shape[2]))
    surfaces = {name: before[name].values + headroom * CUBE_UM[2] for name in SURFACES}
    ilm = np.nan_to_num(surfaces["ilm"])
    fibres = np.where(np.isfinite(surfaces["rnfl_bottom"]), surfaces["rnfl_bottom"], ilm + 80)
    distance_um = 1000 * np.hypot(before.x_mm - before.bmo_x_mm.mean(), before.y_mm - before.bmo_y_mm.mean()).values
    taller = np.concatenate([vitreous, image], axis=1)
    swollen, rise = swell(taller, CUBE_UM[2], ilm, fibres, dome_um(distance_um) * (ilm > 0))
    after, swollen_row = analyse(swollen, "cube", CUBE_UM)
    draw_cube(after, options.overlays / "swollen-cube.png")
    surfaces["ilm"] = surfaces["ilm"] - rise
    print(f"Swollen by {SWELLING_UM} µm; mean distance in µm from the surfaces expected, within 2.2 mm of the disc:")
    near = distance_um < 2200
    print({name: round(float(np.nanmean(np.abs(after[name].values - surfaces[name])[near])), 1) for name in SURFACES})
    gains = {name: round(swollen_row[name] - row[name], 1) for name in ("prnfl_um", "ptrt_um")}
    print(f"gained on the circle: {gains}; added: {dome_um(1730):.1f}")

    tip = int(np.nanpercentile(after.ilm.values[distance_um < 1200], 1) / CUBE_UM[2])
    for cut_um in (98, 195, 293):
        top = tip + round(cut_um / CUBE_UM[2])
        cut = analyse(swollen[:, top:], "cube", CUBE_UM)[0]
        lost = near & (after.ilm.values < top * CUBE_UM[2])
        error = (after.ilm.values - top * CUBE_UM[2] - cut.ilm.values)[lost]
        volume = np.nansum(error) * CUBE_UM[0] * CUBE_UM[1] / 1e9
        print(f"{cut_um} µm cut off: {np.isfinite(error).mean():.0%} recovered; that part errs by {volume:+.3f} mm³")
