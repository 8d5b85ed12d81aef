"""Triangle meshes, with values at their vertices, as VTK files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from cohort_engine.export.files import check_format, write_new
from cohort_engine.export.text import safe_file_name

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Mesh(NamedTuple):
    vertices: "NDArray"
    faces: "NDArray"
    values: "dict[str, NDArray]"  # A number or a vector for each vertex.


def write_meshes(meshes: Mapping[str, Mesh], folder: str | Path, format: str = "vtk") -> list[Path]:
    """One file for each, by name."""
    check_format(format, ("vtk",))
    writers = {f"{safe_file_name(name)}.vtk": partial(_write_vtk, mesh) for name, mesh in meshes.items()}
    return write_new(Path(folder), writers)


def _write_vtk(mesh: Mesh, stream: BinaryIO) -> None:
    import meshio  # type: ignore[import-untyped]

    values = {name: array.astype(float) for name, array in mesh.values.items()}
    # Version 4.2 of the format, since programs built on VTK 8 cannot read a later one.
    meshio.write(stream.name, meshio.Mesh(mesh.vertices, [("triangle", mesh.faces)], values), "vtk42")
