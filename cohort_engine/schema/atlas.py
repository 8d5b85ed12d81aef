"""The atlas's variables, and the columns of its table."""

from cohort_engine.schema.kinds import Column, Variable

_ON_TEMPLATE = ("vertex",)

VARIABLES = {
    "vertices": Variable(("vertex", "xyz"), "float64", "mm", "A mesh: nasal, superior and anterior."),
    "faces": Variable(("face", "corner"), "int32", "", "The mesh's triangles."),
    "signal": Variable(_ON_TEMPLATE, "float64", "mm", "The thickness that the mesh carries."),
    "momenta": Variable(("vertex", "xyz"), "float64", "mm", "Initial momenta from the template to an eye."),
    "residuals": Variable(_ON_TEMPLATE, "float64", "mm", "An eye's signal less the template's."),
    "covered": Variable(_ON_TEMPLATE, "bool", "", "Whether the eye was measured at this vertex."),
}

COLUMNS = {
    "atlas_id": Column("text", "The pinned atlas that the scan was matched to."),
    "in_training": Column("boolean", "Whether the scan helped to fit it."),
    "reason": Column("text", "Why the scan was left out."),
    "deformation_energy_mm2": Column("number", "pᵀKp of the momenta from the template."),
    "residual_norm_mm2": Column("number", "L² norm of the thickness residual."),
    "surface_error_um": Column("number", "RMS distance from the reconstruction to the scan's surface."),
    "thickness_error_um": Column("number", "RMS difference between their thicknesses."),
    "flipped_faces": Column("integer", "Triangles of the reconstruction that have turned over."),
    "gamma_signal": Column("number", "The match's γ_f. Above the atlas's, the eye is unlike all that fitted it."),
    "converged": Column("boolean", "Whether the match had reached the scan, unfolded, and stopped improving."),
}
