"""Whether a photograph shows enough of a retina to be graded."""

import cv2
import numpy as np

from fedmedi.arrays import Array

MIN_SIDE = 100
# The square that lies inside a round field of view.
_CENTRE = slice(40, -40)


def fault(field: Array, side: int) -> str:
    """Why a field of view is ungradable, or "". The limits lie just outside graded photographs."""
    centre = field[_CENTRE, _CENTRE].astype(np.float32)
    red, green, blue = centre.mean(axis=(0, 1))
    brightest = np.maximum(centre[..., 0], np.maximum(centre[..., 1], centre[..., 2]))
    fine, medium, coarse = (cv2.GaussianBlur(centre[..., 1], (0, 0), s) for s in (1, 2.5, 6))
    vessels, shading = np.abs(fine - medium).mean(), np.abs(medium - coarse).mean()
    faults = {
        "too dark": np.median(brightest) < 28 or (brightest < 15).mean() > 0.3,
        "too small": side < MIN_SIDE,
        "overexposed": (centre[..., 1] > 240).mean() > 0.2,
        "not a colour photograph of a retina": red < 1.04 * blue or red < green,
        "too blurred": vessels < 0.004 * (green + 5) or vessels < 0.42 * shading,
    }
    return next((name for name, found in faults.items() if found), "")
