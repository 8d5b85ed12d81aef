"""The three γ of equation 10, and the rule that suits them to the eyes.

Deformation can shrink a residual by sliding thick parts of the template onto thick parts of the eye. That aligns
bundles, but where the residual costs much more than any deformation, as in a swollen eye, it folds the mesh.
So γ_f grows with the size of the residuals.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.atlas_settings import FshapeSettings

SIGNAL_GAMMAS = 0.2 * np.sqrt(2) ** np.arange(32)  # A few values, so that eyes share their set-up.
# The least γ_f, as a multiple of a residual's norm. The second is looser, so that only an eye unlike all of the
# training eyes is matched with another γ_f than they were.
FITTING_MARGIN, MATCHING_MARGIN = 1.4, 1.0
_LOOSEST_GAMMA_DATA = 0.16


class Weights(NamedTuple):
    deformation: float
    signal: float
    data: float

    @classmethod
    def of(cls, settings: FshapeSettings, gamma_signal: float) -> "Weights":
        """`gamma_signal` stands in where the settings leave it open."""
        signal = settings.gamma_signal or float(gamma_signal)
        # At half of γ_f, the prior shrinks a residual by 1%.
        return cls(settings.gamma_deformation, signal, settings.gamma_data or min(signal / 2, _LOOSEST_GAMMA_DATA))


def gamma_numbers(least_gammas: NDArray) -> NDArray[np.intp]:
    """Of the first of SIGNAL_GAMMAS that is large enough for each."""
    return np.searchsorted(SIGNAL_GAMMAS[:-1], least_gammas)
