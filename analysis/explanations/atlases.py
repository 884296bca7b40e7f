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
from pyrogrove.analysis.explanations.contrasts import EffectDraws
from pyrogrove.analysis.explanations.debiasing import TrainingInputs, corrections, field_root
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN

#: A patient counts as lesioned in a region from this proportion of it.
_LEAST_LOAD = 0.05


@dataclass(frozen=True)
class RegionEffects:
    """What a fitted image model knows of its regions' effects.

    `centre` is the mean image. `change` is the amount by which each voxel rises when its region's effect is measured,
    and is zero where the images do not vary. `sizes` are the root mean squares of the voxels' effects. `compared` is as
    for `corrections`.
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
    compared: bool

    def of(self, atlas: Any, levels: pd.DataFrame | None = None) -> EffectDraws:
        """Draw each region's effect, for an average row or at the `levels` that `Covariates.at_levels` gives.

        Without the training `inputs` the draws are uncorrected.
        """
        atlas, space, outcome = read_atlas(atlas), self.space, self.fit.outcome
        own, count = atlas.labels_in(space)[space.mask], len(space.layers)
        voxels = np.flatnonzero((own != 0) & (self.change != 0))
        keys = own[voxels].astype(np.int64) * count + space.voxel_layers[voxels]
        groups, place, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        regions = sparse.csr_array((self.change[voxels], (voxels, place)), (len(own), len(groups)))
        if not len(groups):
            several = space.geometry.noun[1]
            raise ValueError(f"No region of {atlas.source} holds any of the model's {several}.")
        rows = None if levels is None else levels.to_numpy()
        effects, *errors = self._draws(regions, groups % count, rows)
        each = effects.shape[2]
        table = pd.DataFrame({"label": (groups // count).astype(own.dtype).repeat(each)})
        table["name"] = table["label"].map(atlas.name)
        if space.image_names:
            table["image"] = np.array(space.image_names)[groups % count].repeat(each)
        if each > 1 and outcome.classes is not None:
            table["class"] = np.tile(outcome.classes, len(groups))
        table["voxels"] = sizes.repeat(each)
        effects = outcome.scale * effects.reshape(len(effects), -1, len(table))
        if rows is not None and self.inputs is not None and space.sparse:
            effects[:, (self._lesioned(regions, rows) < MIN_POOLED_ROWS).repeat(each, 1)] = np.nan
        return EffectDraws(table, effects, None if levels is None else levels.index, *errors)

    def _draws(
        self, regions: sparse.csr_array, layers: np.ndarray, rows: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """Return the draws (draws, levels × regions, contrasts), and if they are corrected, their errors' sources.

        Where effects are stated on the outcome through a non-linear link, a lesion's effect is the change from an empty
        lesion map. Any other effect is scaled by the link's mean slope. All levels start from the same average
        patient, or a level that lies nearer to a scale's floor would seem to have another effect.
        """
        model, outcome, at_nodes = self.model, self.fit.outcome, self._pooled(regions).toarray()
        levels = np.zeros((1, 0)) if rows is None else self._terms(rows)
        if (inputs := self.inputs) is None:
            wanted = np.column_stack([np.ones(len(levels)), levels])
            return (self._mean_effects(np.stack([np.kron(x, at_nodes) for x in wanted.T])),)
        terms = np.zeros((len(inputs.rows), 0)) if rows is None else self._terms(inputs.covariates)
        # A field that follows the posterior's effects follows their noise too, which would shrink a difference.
        sizes = model.prior.voxel_gains if self.compared or rows is not None else self.sizes
        root = field_root(model, self.space.geometry.neighbours(self.space.mask), sizes)
        slope, nonlinear = outcome.mean_slope(self.fit.summary)[:, None], self._nonlinear(inputs, terms)
        each = list(
            corrections(
                model, self.fit, self.draws, inputs, at_nodes, root, nonlinear, terms, levels, self.compared
            )
        )
        found = np.dstack(
            [self._mean_effects(x.remainder)[..., at] / slope + x.added for at, x in enumerate(each)]
        )
        errors = each[0].influence / found[..., 0].std(0), each[0].residuals
        if not (self.space.sparse and outcome.effects_on_outcome):
            return found * slope[..., None], *errors
        table, start = self._held_fixed(regions, layers, len(levels)), 0
        for latent, empty in self._projections(-self._pooled(self.centre)[:, None]):
            before = model.head(latent, empty.expand(-1, -1, found.shape[1]), *table)
            some = found[start : start + len(empty)]
            start += len(empty)
            some[:] = outcome.response(before + torch.tensor(some), latent) - outcome.response(before, latent)
        return found, *errors

    def _terms(self, covariates: np.ndarray) -> np.ndarray:
        assert self.model.moderation is not None
        return covariates[:, : self.model.covariates] @ self.model.moderation.coding

    def _lesioned(self, regions: sparse.csr_array, levels: np.ndarray) -> np.ndarray:
        """Count the patients with a lesion in each region, among those nearest to each level: (levels, regions)."""
        assert self.inputs is not None
        grid, at_nodes = self.model.prior.interpolation, self._pooled(regions).toarray()
        throughout = at_nodes if grid is None else at_nodes / grid.pooling.sum(1)[:, None]
        lesioned = self.inputs.images.T @ throughout >= _LEAST_LOAD * (throughout * at_nodes).sum(0)
        own = np.flatnonzero(np.ptp(levels, axis=0))
        nearest = np.square(self.inputs.covariates[:, None, own] - levels[:, own]).sum(2).argmin(1)
        return np.eye(len(levels))[nearest].T @ lesioned

    def _nonlinear(self, inputs: TrainingInputs, terms: np.ndarray) -> np.ndarray:
        """Return what each draw's predictor at the images has beyond its least-squares fit on their projections.

        The mean slopes would not do for that fit, since on skewed images such as lesion maps they miss much of it. The
        fit's slopes vary with the `terms`.
        """
        model, table, parts = self.model, [], []
        if self.covariates is not None:
            table = [torch.tensor(self.covariates.average_rows(), dtype=torch.float32)]
        given, varying = torch.tensor(inputs.covariates), torch.tensor(terms)
        for latent, projected in self._projections(inputs.images - self._pooled(self.centre)[:, None]):
            predictor = model.head(latent, model.moderated(latent, projected, given), *table).double()
            design = projected.mT.double()
            products = (design * x[:, None] for x in varying.T)
            design = torch.cat([design, *products, varying.expand(len(design), -1, -1)], 2)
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
        """Return each draw's linear effects of `changes` (1 + terms, nodes, images): (draws, images, contrasts)."""
        slopes = self.slopes.mean, *np.moveaxis(self.slopes.moderated, -1, 0)
        products = (torch.cat([x for _, x in self._projections(own)]) for own in changes)
        return np.sum([x.mT.double().numpy() @ own for x, own in zip(products, slopes, strict=False)], axis=0)

    def _held_fixed(self, regions: sparse.csr_array, layers: np.ndarray, levels: int) -> list[torch.Tensor]:
        """Return the covariates of an average patient, whose lesion has each region's volume, for so many levels."""
        if (covariates := self.covariates) is None or covariates.volume is None:
            return []
        volumes = regions.T @ np.broadcast_to(self.space.voxel_units, len(self.centre))
        volumes *= (self.space.geometry.millilitres or 1.0) * (layers == covariates.volume.layer)
        return [torch.tensor(covariates.average_rows(np.tile(volumes, levels)), dtype=torch.float32)]
