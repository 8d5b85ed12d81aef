"""Ingest against a plain read, hash and write of the same bytes, and reading VOL against eyepy, in one run.

    pip install eyepy       # for this benchmark only
    python -m benchmarks.ingest [--bscans 97] [--repeats 5] [--cpu-time]

Ingest is all that one new scan costs: the source's digest, the stage, and the commit to a store. The plain copy
hashes with SHA-256 and syncs its file, as a commit does. Both readers end with 8-bit B-scans and the device's lines.
"""

import argparse
import hashlib
import logging
import os
import struct
import tempfile
import time
from pathlib import Path

import eyepy
import numpy as np

from cohort_engine.engine.worker import run_unit
from cohort_engine.pipeline.stages import ingest
from cohort_engine.readers import source
from cohort_engine.readers.scan import read_scan
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube
from cohort_engine.store import Store
from tests.readers import writers


def plain_copy(path, folder):
    content = path.read_bytes()
    with (folder / hashlib.sha256(content).hexdigest()).open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def ingest_one(path, folder):
    source._file_digest.cache_clear()
    step = ingest.step(str(path), source.source_digest(path, {}), {})
    (record,) = run_unit(Store(folder).results, [step]).records
    assert record.folder, record.failure


def with_eyepy(path, _):
    volume = eyepy.import_heyex_vol(path)
    return volume.data, volume.layers["ILM"].data


def with_ours(path, _):
    return read_scan(path, {"surfaces": "device"})


def write_vol(path, image):
    ends = writers.raster(1 + np.arange(len(image)) * 6 / len(image))[::-1]
    lines = dict.fromkeys((0, 1, 2), np.full(image.shape[::2], 100.0))
    content = bytearray(writers.vol(path, image[::-1], ends, row_um=2000 / image.shape[1], lines=lines).read_bytes())
    # eyepy needs a fundus scale, and an id that it can decode.
    struct.pack_into("<2dI", content, 56, 1.0, 1.0, 30)
    struct.pack_into("21s", content, 140, b"1")
    path.write_bytes(content)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bscans", type=int, default=97, help="of the VOL raster, each 496 x 768")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; leaves out waiting for the disk")
    options = parser.parse_args()
    logging.getLogger("eyepy").setLevel(logging.ERROR)
    clock = time.process_time if options.cpu_time else time.perf_counter

    def best_ms(path, *tasks):
        times = np.empty((options.repeats + 1, len(tasks)))
        for repeat, place in np.ndindex(times.shape):
            with tempfile.TemporaryDirectory() as folder:
                started = clock()
                tasks[place](path, Path(folder))
                times[repeat, place] = clock() - started
        return 1000 * times[1:].min(axis=0)

    with tempfile.TemporaryDirectory() as name:
        folder, eye, look = Path(name), draw_eye(0), Acquisition.draw(0)
        cube, raster = scan_cube(eye, look).image, scan_cube(eye, look, (options.bscans, 496, 768)).image
        cirrus = folder / "P1_Optic Disc Cube 200x200_1-2-2020_3-4-5_OD_sn1_cube_z.img"
        cube[:, ::-1, ::-1].tofile(cirrus)
        files = {
            "Cirrus cube": cirrus,
            "DICOM cube": writers.one_cube("a.dcm", folder, cube)[0],
            "VOL raster": write_vol(folder / "raster.vol", raster),
            "VOL, 8 B-scans": write_vol(folder / "small.vol", raster[:8]),
        }
        time.sleep(3)  # A delivery is never as new as these files, whose digests would not be trusted.
        for title, path in files.items():
            plain, ours = best_ms(path, plain_copy, ingest_one)
            size = path.stat().st_size / 1e6
            print(f"{title} ({size:.0f} MB): ingest {ours:.0f} ms, plain {plain:.0f} ms, {ours / plain:.1f} times")
            if path.suffix == ".vol":
                theirs, ours = best_ms(path, with_eyepy, with_ours)
                print(f"  reading it: ours {ours:.0f} ms, eyepy {theirs:.0f} ms, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
