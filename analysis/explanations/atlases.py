"""The effect of each region of an atlas."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy import sparse

from pyrogrove.analysis.effects import Slopes, projections
from pyrogrove.analysis.explanations.debiasing import TrainingInputs, corrections, field_root
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN


@dataclass(frozen=True)
class RegionEffects:
    """What a fitted image model knows of its regions' effects.

    `centre` is the mean image. `change` is the amount by which each voxel rises when its region's effect is measured,
    and is zero where the images do not vary. `sizes` are the root mean squares of the voxels' effects.
    """

    model: SVNN
    fit: Fit
    draws: xr.Dataset
    slopes: Slopes
    space: Space
    covariates: Covariates | None
    inputs: TrainingInputs | None
    centre: np.ndarray
    change: np.ndarray
    sizes: np.ndarray

    def table(self, atlas: Any, level: float) -> pd.DataFrame:
        """List each region's effect. Without the training `inputs` it is uncorrected, and has no interval."""
        ends, atlas = central(level), read_atlas(atlas)
        space, outcome = self.space, self.fit.outcome
        own, count = atlas.labels_in(space)[space.mask], len(space.layers)
        voxels = np.flatnonzero((own != 0) & (self.change != 0))
        keys = own[voxels].astype(np.int64) * count + space.voxel_layers[voxels]
        groups, place, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        regions = sparse.csr_array((self.change[voxels], (voxels, place)), (len(own), len(groups)))
        if not len(groups):
            several = space.geometry.noun[1]
            raise ValueError(f"No region of {atlas.source} holds any of the model's {several}.")
        effects = outcome.scale * self._draws(regions, groups % count)
        each = effects.shape[2]
        table = pd.DataFrame({"label": (groups // count).astype(own.dtype).repeat(each)})
        table["name"] = table["label"].map(atlas.name)
        if space.image_names:
            table["image"] = np.array(space.image_names)[groups % count].repeat(each)
        if each > 1 and outcome.classes is not None:
            table["class"] = np.tile(outcome.classes, len(groups))
        table["voxels"] = sizes.repeat(each)
        if self.inputs is None:
            return table.assign(shrunken_effect=effects.mean(0).ravel())
        lower, upper = np.quantile(effects, ends, axis=0)
        return table.assign(
            effect=effects.mean(0).ravel(),
            lower=lower.ravel(),
            upper=upper.ravel(),
            sign_probability=np.maximum((effects > 0).mean(0), (effects < 0).mean(0)).ravel(),
            level=level,
        )

    def _draws(self, regions: sparse.csr_array, layers: np.ndarray) -> np.ndarray:
        """Return the posterior draws of the regions' effects, (draws, regions, contrasts).

        Where effects are stated on the outcome through a non-linear link, a lesion's effect is the change from an empty
        lesion map. Any other effect is scaled by the link's mean slope.
        """
        model, outcome, at_nodes = self.model, self.fit.outcome, self._pooled(regions).toarray()
        if self.inputs is None:
            return self._mean_effects(at_nodes)
        root = field_root(model, self.space.geometry.neighbours(self.space.mask), self.sizes)
        slope = outcome.mean_slope(self.fit.summary)[:, None]
        nonlinear = self._nonlinear(self.inputs.images)
        each = enumerate(corrections(model, self.fit, self.draws, self.inputs, at_nodes, root, nonlinear))
        found = np.dstack([self._mean_effects(x)[..., at] / slope + added for at, (x, added) in each])
        if not (self.space.sparse and outcome.effects_on_outcome):
            return found * slope[..., None]
        table, start = self._held_fixed(regions, layers), 0
        for latent, empty in self._projections(-self._pooled(self.centre)[:, None]):
            before = model.head(latent, empty.expand(-1, -1, len(layers)), *table)
            some = found[start : start + len(empty)]
            start += len(empty)
            some[:] = outcome.response(before + torch.tensor(some), latent) - outcome.response(before, latent)
        return found

    def _nonlinear(self, images: np.ndarray) -> np.ndarray:
        """Return what each draw's predictor at the `images` has beyond its least-squares fit on their projections.

        The mean slopes would not do for that fit, since on skewed images such as lesion maps they miss much of it.
        """
        table, parts = [], []
        if self.covariates is not None:
            table = [torch.tensor(self.covariates.average_rows(), dtype=torch.float32)]
        for latent, projected in self._projections(images - self._pooled(self.centre)[:, None]):
            predictor, design = self.model.head(latent, projected, *table).double(), projected.mT.double()
            predictor = predictor - predictor.mean(1, keepdim=True)
            design = design - design.mean(1, keepdim=True)
            parts.append(predictor - design @ torch.linalg.lstsq(design, predictor, driver="gelsd").solution)
        return self.fit.outcome.likelihood.contrasts(torch.cat(parts).numpy())

    def _pooled(self, images: Any) -> Any:
        grid = self.model.prior.interpolation
        return images if grid is None else grid.pooling @ images

    def _projections(self, changes: np.ndarray) -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
        """Return the `projections` of images that differ from the mean image by `changes`, (nodes, images)."""
        images = Images.of(changes.T.astype(self.centre.dtype), np.zeros(len(changes)))
        pooled = self.model.prior.interpolation is not None
        return projections(self.model, self.draws, replace(images, pooled=pooled))

    def _mean_effects(self, changes: np.ndarray) -> np.ndarray:
        """Return the effects of some `changes` under each draw's mean slopes, (draws, images, contrasts)."""
        products = torch.cat([x for _, x in self._projections(changes)])
        return products.mT.double().numpy() @ self.slopes.mean

    def _held_fixed(self, regions: sparse.csr_array, layers: np.ndarray) -> list[torch.Tensor]:
        """Return the covariates of an average patient, whose lesion has each region's volume."""
        if (covariates := self.covariates) is None or covariates.volume is None:
            return []
        volumes = regions.T @ np.broadcast_to(self.space.voxel_units, len(self.centre))
        volumes *= (self.space.geometry.millilitres or 1.0) * (layers == covariates.volume.layer)
        return [torch.tensor(covariates.average_rows(volumes), dtype=torch.float32)]
