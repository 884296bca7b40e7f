"""What a header says of the world that its affine leads to, and headers that say the same."""

from dataclasses import dataclass

import numpy as np
from nibabel import Nifti1Image


@dataclass(frozen=True, eq=False)
class Frame:
    """NIfTI's codes for the `sform` and `qform`: 0 none, 1 scanner, 2 aligned, 3 Talairach, 4 MNI, 5 a template.

    Unless it is `oriented`, the header did not tell left from right, and the affine is a convention.
    `to_qform` leads from the affine's millimetres to the qform's, where those are another space.
    """

    sform: int = 2
    qform: int = 0
    oriented: bool = True
    to_qform: np.ndarray | None = None

    @property
    def code(self) -> int:
        """The code of the affine in use."""
        return self.sform or self.qform

    def image(self, values: np.ndarray, affine: np.ndarray) -> Nifti1Image:
        """Return an image with these codes, in millimetres.

        Without any code, nibabel gives it the code 2 if only an sform can hold `affine`.
        """
        header = Nifti1Image(values, affine, dtype=values.dtype).header
        header.set_xyzt_units("mm")
        header.set_sform(affine, self.sform)
        header.set_qform(affine if self.to_qform is None else self.to_qform @ affine, self.qform)
        if self.code:  # nibabel resets the codes if the affine differs from the header's by a rounding
            held = header.get_best_affine()
            affine = affine if np.allclose(affine, held) else held
        return Nifti1Image(values, affine, header)
