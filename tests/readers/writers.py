"""Writes scans as each vendor does, from the formats' descriptions and without the product's readers.

An image is `(bscan, depth, ascan)`, in the file's own order. Points are `(x, y)` on the fundus picture, y downwards.
"""

import io
import struct
from datetime import date

import h5py
import nibabel
import numpy as np
import pydicom
import scipy.io
import tifffile
import xarray as xr
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

MARKER = "MARKER-PHI-0042"
NAME = b"M\xe4rker " + MARKER.encode()
EMPTY = np.finfo(np.float32).max


def raster(ys, width=6.0):
    return [((1.0, y), (1.0 + width, y)) for y in ys]


def radials(count, length=4.0, centre=(4.0, 4.0)):
    reaches = [length / 2 * np.array([np.cos(turn), np.sin(turn)]) for turn in np.arange(count) * np.pi / count]
    return [(tuple(centre - reach), tuple(centre + reach)) for reach in reaches]


def linear(image):
    return ((image / 255) ** 4).astype("<f4")


def ticks(day):
    return (day - date(1601, 1, 1)).days * 864 * 10**9


def vol(path, image, ends, *, row_um=20.0, eye="OD", pattern=3, lines=None, day=date(2020, 1, 1)):
    n_bscans, n_rows, n_ascans = image.shape
    lead, length = 256 + 17 * 4 * n_ascans, np.hypot(*np.subtract(*ends[0])) * (2 * np.pi if pattern == 2 else 1)
    header = bytearray(2048)
    scales = length / n_ascans, abs(ends[-1][0][1] - ends[0][0][1]) / max(n_bscans - 1, 1), row_um / 1000
    struct.pack_into("<12s3I3d2I", header, 0, b"HSF-OCT-103", n_ascans, n_bscans, n_rows, *scales, 8, 8)
    struct.pack_into("<4sQiI", header, 84, eye.encode(), ticks(day), pattern, lead)
    struct.pack_into("21s", header, 140, MARKER.encode() + b"\xe4")
    with path.open("wb") as stream:
        stream.write(header + bytes(64))
        for bscan, (start, end) in enumerate(ends):
            drawn = np.full((17, n_ascans), EMPTY, "<f4")
            for number, rows in (lines or {}).items():
                drawn[number] = rows[bscan]
            stream.write(struct.pack("<12sI4d2I", b"HSF-BS-103", lead, *start, *end, 17, 256).ljust(256, b"\0"))
            stream.write(drawn.tobytes() + linear(image[bscan]).tobytes())
    return path


def e2e_series(number, image, ends, *, row_um=20.0, eye="OD", pattern=3, lines=None, day=date(2020, 1, 1), patient=1):
    """The chunks of one series, with `ends` in degrees. With no image, it is a localiser."""
    key, fundus = (patient, 1, number), struct.pack("<5I", 24, 33620481, 4, 2, 2) + bytes(4)
    chunks = [
        ((patient, -1, -1), -1, 0, 9, NAME.ljust(102, b"\0") + MARKER.encode().ljust(25, b"\0")),
        (key, -1, 0, 11, bytes(14) + {"OD": b"R", "OS": b"L"}[eye] + bytes(12)),
        (key, -1, 0, 0x40000000, fundus),
    ]
    for bscan, (start, end) in enumerate(ends):
        n_rows, n_ascans = image.shape[1:]
        mantissa, exponent = np.frexp(np.maximum(linear(image[bscan]), 1e-18))
        codes = (exponent + 62) * 1024 + np.rint((2 * mantissa - 1) * 1024)
        header = bytearray(120)
        struct.pack_into("<4x2I4f8xf", header, 0, n_rows, n_ascans, *start, *end, row_um / 1000)
        centre = end if pattern == 2 else np.mean([start, end], axis=0)
        struct.pack_into("<3I2f4xQ", header, 64, len(ends), bscan, pattern, *centre, ticks(day))
        pixels = struct.pack("<5I", 0, 35652097, codes.size, n_rows, n_ascans) + codes.astype("<u2").tobytes()
        chunks += [(key, 2 * bscan, 1, 10004, bytes(header)), (key, 2 * bscan, 1, 0x40000000, pixels)]
        for line, rows in (lines or {}).items():
            boundary = struct.pack("<4I20x", 0, line, 0, n_ascans) + rows[bscan].astype("<f4").tobytes()
            chunks.append((key, 2 * bscan, 0, 10019, boundary))
    return chunks


def e2e(path, chunks, prefix=b""):
    content, previous = bytearray(b"CMDb".ljust(36, b"\0") + b"MDbMDir".ljust(52, b"\0")), 0
    for first in range(0, len(chunks), 16):
        directory = len(content)
        content += struct.pack("<36s4I", b"MDbDir", 16, directory, previous, 0) + bytes(16 * 44)
        for place, (key, slice_id, kind, chunk_type, body) in enumerate(chunks[first : first + 16]):
            entry, ids = directory + 52 + 44 * place, (*key, slice_id, kind, 0, chunk_type, 0)
            struct.pack_into("<4I4i2H2I", content, entry, entry, len(content), len(body), 0, *ids)
            content += struct.pack("<12s5I4i2H2I", b"MDbData", 0, entry, len(content), len(body), 0, *ids) + body
        previous = directory
    struct.pack_into("<2I", content, 72, 16, previous)
    path.write_bytes(prefix + content)
    return path


def heyex(path, image, ends, *, row_um=20.0, eye="OD", lines=None, is_circle=False):
    images = ["<Image><ImageType><Type>LOCALIZER</Type></ImageType></Image>"]
    for bscan, (start, end) in enumerate(ends):
        name = f"{path.stem}{(7919 * bscan) % 1009:X}.tif"
        Image.fromarray(image[bscan]).convert("RGB").save(path.with_name(name))
        step = np.hypot(*np.subtract(start, end)) * (2 * np.pi if is_circle else 1) / image.shape[2]
        points = {"Start": start, "Center" if is_circle else "End": end}
        drawn = (
            f"<SegLine><Name>{line}</Name><Array>{' '.join(map(str, rows[bscan]))}</Array></SegLine>"
            for line, rows in (lines or {}).items()
        )
        images.append(
            "<Image><ImageType><Type>OCT</Type></ImageType><OphthalmicAcquisitionContext>"
            f"<Width>{image.shape[2]}</Width><Height>{image.shape[1]}</Height>"
            f"<ScaleX>{step:.4f}</ScaleX><ScaleY>{row_um / 1000}</ScaleY>"
            + "".join(f"<{tag}><Coord><X>{x}</X><Y>{y}</Y></Coord></{tag}>" for tag, (x, y) in points.items())
            + f"</OphthalmicAcquisitionContext><ImageData><ExamURL>file:///C:\\export\\{name}</ExamURL></ImageData>"
            f"<Segmentation>{''.join(drawn)}</Segmentation></Image>"
        )
    series = f"<Series><ID>3</ID><Laterality>{'R' if eye == 'OD' else 'L'}</Laterality>{''.join(images)}</Series>"
    patient = b"<Patient><ID>1</ID><LastName>" + NAME + f"</LastName><Study>{series}</Study></Patient>".encode()
    path.write_bytes(b'<?xml version="1.0" encoding="UTF-8"?><HEDX><BODY>' + patient + b"</BODY></HEDX>")
    return path


def jpeg_2000(bscan):
    content = io.BytesIO()
    Image.fromarray(bscan).save(content, "JPEG2000", no_jp2=True)
    return content.getvalue()


def lossless_jpeg(bscan):
    """Each pixel is predicted from its left, and the size of each difference takes a code of four bits."""
    values = bscan.astype(int)
    differences = np.diff(values, prepend=np.r_[128, values[:-1, 0]][:, None]).ravel().tolist()
    bits = ""
    for difference in differences:
        size = difference.bit_length()
        bits += f"{size:04b}" + (f"{(difference - (difference < 0)) % 2**size:0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    coded = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = b"\xff\xc3" + struct.pack(">HB2H4B", 11, 8, *bscan.shape, 1, 1, 0x11, 0)
    codes = b"\xff\xc4" + struct.pack(">H4xB12x", 28, 9) + bytes(range(9))
    return b"\xff\xd8" + frame + codes + b"\xff\xda" + struct.pack(">H6B", 8, 1, 1, 0, 1, 0, 0) + coded + b"\xff\xd9"


def topcon(path, image, *, row_um=20.0, eye="OD", kind="FDA", mode=2, declared=None, contours=None):
    n_bscans, n_rows, n_ascans = image.shape
    if kind == "FDA":
        pictures = b"".join(struct.pack("<I", len(picture)) + picture for picture in map(jpeg_2000, image))
        pixels = b"@IMG_JPEG", struct.pack("<B8x3I4x", mode, n_ascans, n_rows, declared or n_bscans) + pictures
    else:
        values = (image.astype("<u2") * 257).tobytes()
        pixels = b"@IMG_SCAN_03", struct.pack("<B4IxI", mode, n_ascans, n_rows, 16, n_bscans, len(values)) + values
    chunks = [
        (b"@PATIENT_INFO_02", (MARKER.encode().ljust(32, b"\0") + NAME).ljust(615, b"\0")),
        (b"@CAPTURE_INFO_02", struct.pack("<B105x6H", eye == "OS", 2020, 1, 1, 9, 0, 0)),
        pixels,
        (b"@PARAM_SCAN_04", struct.pack("<12x3d25x", 6, 6, row_um)),
    ]
    for label, rows in (contours or {}).items():
        heights = (n_rows - rows[::-1]).astype("<u2").tobytes()
        chunks.append((b"@CONTOUR_INFO", struct.pack("<20sH3I", label, 0, n_ascans, n_bscans, len(heights)) + heights))
    body = b"".join(struct.pack(f"<B{len(name)}sI", len(name), name, len(data)) + data for name, data in chunks)
    path.write_bytes(b"FOCT" + kind.encode() + bytes(8) + body + b"\0")
    return path


def item(**values):
    dataset = pydicom.Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def located(points, spacing_mm):
    """A frame's groups, with `points` the centres of A-scans in mm, on a localiser of 10 µm pixels."""
    place = item(
        ReferenceCoordinates=[100 * float(value) for x, y in points for value in (y, x)],
        OphthalmicImageOrientation="LINEAR" if len(points) == 2 else "NONLINEAR",
    )
    measures = item(PixelSpacing=[f"{value:.9g}" for value in spacing_mm])
    return item(OphthalmicFrameLocationSequence=[place], PixelMeasuresSequence=[measures])


def line_frames(ends, n_ascans, row_um=20.0):
    frames = []
    for start, end in np.array(ends):
        step = (end - start) / n_ascans
        frames.append(located([start + step / 2, end - step / 2], (row_um / 1000, np.hypot(*step))))
    return frames


def circle_frame(radius, n_ascans, *, start=np.pi, sense=1, row_um=20.0):
    """With `sense` 1 it runs clockwise on the picture."""
    turn = start + sense * np.arange(n_ascans) * 2 * np.pi / n_ascans
    points = 4 + radius * np.stack([np.cos(turn), np.sin(turn)], axis=1)
    return located(points, (row_um / 1000, 2 * np.pi * radius / n_ascans))


def save_dicom(path, dataset, syntax=uid.ExplicitVRLittleEndian):
    dataset.SOPInstanceUID, dataset.PatientID, dataset.PatientName = "1.2.3.4", MARKER, NAME
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def dicom(path, image, frames=None, *, measures=None, eye="OD", syntax=None, encode=None, **more):
    dataset = item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.4",
        FrameOfReferenceUID="1.2.3",
        ImageLaterality="R" if eye == "OD" else "L",
        AcquisitionDateTime="20200101090000",
    )
    dataset.set_pixel_data(image if len(image) > 1 else image[0], "MONOCHROME2", 8 * image.itemsize)
    dataset.update(item(NumberOfFrames=len(image), **more))
    if frames:
        dataset.PerFrameFunctionalGroupsSequence = frames
    if measures:
        dataset.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=[item(**measures)])]
    if encode:
        dataset.PixelData = encapsulate([encode(bscan) for bscan in image])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    elif syntax:
        dataset.compress(syntax)
    return save_dicom(path, dataset, syntax or uid.ExplicitVRLittleEndian)


def height_map(path, surfaces, frame_numbers, reference="1.2.3"):
    """`surfaces` are by code, with a row for each of `frame_numbers`."""
    heights = np.array(list(surfaces.values()), "<f4")
    source = item(SourceImageSequence=[item(ReferencedFrameNumber=list(frame_numbers))])
    dataset = item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.66.8",
        FrameOfReferenceUID=reference,
        NumberOfFrames=len(heights),
        Rows=heights.shape[1],
        Columns=heights.shape[2],
        FloatPixelData=heights.tobytes(),
        FloatPixelPaddingValue=-1.0,
        SegmentSequence=[
            item(SegmentNumber=number, SegmentedPropertyTypeCodeSequence=[item(CodeValue=code)])
            for number, code in enumerate(surfaces, 1)
        ],
        SharedFunctionalGroupsSequence=[item(DerivationImageSequence=[source])],
        PerFrameFunctionalGroupsSequence=[
            item(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number + 1)])
            for number in range(len(heights))
        ],
    )
    return save_dicom(path, dataset)


def iowa(path, surfaces, undefined=(), eye="OD"):
    drawn = "".join(
        f"<surface><name>Some words ({name})</name>"
        + "".join(f"<bscan>{''.join(f'<y>{row}</y>' for row in bscan)}</bscan>" for bscan in rows)
        + "</surface>"
        for name, rows in surfaces.items()
    )
    gaps = "".join(f"<ascan><x>{x}</x><z>{z}</z></ascan>" for z, x in undefined)
    side = f"<scan_characteristics><laterality>{eye}</laterality></scan_characteristics>"
    path.write_text(f"<surfaces>{side}<unit>voxel</unit>{drawn}<undefined_region>{gaps}</undefined_region></surfaces>")
    return path


def nifti(path, array, steps_mm=None):
    image = nibabel.Nifti1Image(array, np.diag([*(steps_mm or (1, 1, 1)), 1]))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)
    return path


def mat_73(path, image):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["images"] = image.transpose(0, 2, 1)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    return path


def one_cube(name, folder, image, eye="OD"):
    """A 6 x 6 x 2 mm cube, superior first, saved as `name`. Returns its path and the fields that it needs."""
    n_bscans, n_rows, n_ascans = image.shape
    path, look = folder / name, {"row_um": 2000 / n_rows, "eye": eye}
    spacing = {"spacing_x_um": 6000 / n_ascans, "spacing_y_um": 6000 / n_bscans, "spacing_z_um": 2000 / n_rows}
    ends, bare = raster(1 + np.arange(n_bscans) * 6 / n_bscans), {"eye": eye, "pattern": "cube", **spacing}
    frames = line_frames(ends, n_ascans, look["row_um"])
    dataset = xr.Dataset({"image": (("bscan", "depth", "ascan"), image)}, attrs=bare)
    pages = [Image.fromarray(bscan) for bscan in image]
    steps_mm = 6 / n_ascans, 2 / n_rows, 6 / n_bscans
    write, fields = {
        "a.vol": (lambda: vol(path, image[::-1], ends[::-1], **look), {}),
        "a.e2e": (
            lambda: e2e(path, e2e_series(1, image[::-1], np.array(ends[::-1]) * 4, **look)),
            {"mm_per_degree": 0.25},
        ),
        "a.xml": (lambda: heyex(path, image[::-1], ends[::-1], **look), {}),
        "a.fda": (lambda: topcon(path, image, **look), {}),
        "a.fds": (lambda: topcon(path, image, kind="FDS", **look), {}),
        "a.dcm": (lambda: dicom(path, image, frames, eye=eye), {}),
        "rle.dcm": (lambda: dicom(path, image, frames, eye=eye, syntax=uid.RLELossless), {}),
        "jls.dcm": (lambda: dicom(path, image, frames, eye=eye, syntax=uid.JPEGLSLossless), {}),
        "j2k.dcm": (lambda: dicom(path, image, frames, eye=eye, syntax=uid.JPEG2000Lossless, encode=jpeg_2000), {}),
        "jpg.dcm": (lambda: dicom(path, image, frames, eye=eye, syntax=uid.JPEGLosslessSV1, encode=lossless_jpeg), {}),
        "16.dcm": (lambda: dicom(path, image.astype("u2") * 257, frames, eye=eye), {}),
        "2.nii": (lambda: nibabel.save(nibabel.Nifti2Image(image.T, np.eye(4)), path), bare),
        "a.nii": (lambda: nifti(path, image.T, steps_mm), {"eye": eye, "pattern": "cube"}),
        "a.nii.gz": (lambda: nifti(path, image.T), bare),
        "16.tif": (lambda: tifffile.imwrite(path, image.astype(">u2") * 257, photometric="minisblack"), bare),
        "lzw.tif": (lambda: pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_lzw"), bare),
        "a.mat": (lambda: scipy.io.savemat(path, {"volume": image.transpose(1, 2, 0)}, do_compression=True), bare),
        "plain.mat": (lambda: scipy.io.savemat(path, {"oct": image.transpose(1, 2, 0), "age": 70}), bare),
        "73.mat": (lambda: mat_73(path, image), bare),
        "a.nc": (lambda: dataset.to_netcdf(path, engine="h5netcdf"), {}),
        "a.zarr": (lambda: dataset.to_zarr(path, consolidated=False), {}),
        "a.npy": (lambda: np.save(path, image), bare),
    }[name]
    write()
    return path, fields


CUBE_FILES = (
    *("a.vol", "a.e2e", "a.xml", "a.fda", "a.fds", "a.dcm", "rle.dcm", "jls.dcm", "j2k.dcm", "a.nii", "a.nii.gz"),
    *("16.tif", "lzw.tif", "a.mat", "plain.mat", "73.mat", "a.nc", "a.zarr", "a.npy"),
    *("jpg.dcm", "16.dcm", "2.nii"),
)


def banded(n_bscans=8, n_rows=64, n_ascans=48, seed=0):
    """Noise with a bright band, so that depth can be told from the other axes."""
    image = np.random.default_rng(seed).integers(60, size=(n_bscans, n_rows, n_ascans), dtype=np.uint8)
    image[:, n_rows // 3 : n_rows // 2] += 196
    return image
