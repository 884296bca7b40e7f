"""Copies of one image estimator fitted to different rows or outcomes, as one run where they can be."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from pyrogrove.estimators.image_model import ImageModel
from pyrogrove.estimators.image_run import ImageRun
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.runs import Run
from pyrogrove.inference.samplers.langevin import Langevin
from pyrogrove.inference.sampling import resolve_backend
from pyrogrove.inference.side_by_side import SideBySide, can_share

#: How many fits share a run on each kind of device. A shared run cannot use the CPU's compiled products.
FITS_AT_ONCE = {"cpu": 1, "cuda": 10}


def fits_at_once(estimator: Any) -> int:
    """1 for any estimator whose fits gain nothing from each other."""
    if not isinstance(estimator, ImageModel) or type(estimator).fit is not ImageModel.fit:
        return 1
    if not isinstance(resolve_backend(estimator.inference), Langevin):
        return 1
    return FITS_AT_ONCE[resolve_device(estimator.device).type]


class _Batch:
    """Its run goes on until every fit has converged."""

    def __init__(self, works: Sequence[ImageRun], chains: int) -> None:
        self.works, self.target = works, SideBySide([work.target for work in works], chains)
        self.model = self.target.model

    def waiting_for(self, run: Run) -> str:
        awaited = (work.waiting_for(self.target.part_of(run, fit)) for fit, work in enumerate(self.works))
        return next(filter(None, awaited), "")


def sample_together(models: Sequence[ImageModel], works: Sequence[ImageRun]) -> list[Run]:
    """The run of each prepared model. Those that differ in form, or are too large together, run one by one."""
    first = works[0].target
    if all(work.target.device == first.device and can_share(first, work.target) for work in works):
        with suppress(MemoryError, torch.OutOfMemoryError):
            batch = _Batch(works, models[0].chains)
            run = models[0]._sample(batch)
            return [batch.target.part_of(run, fit) for fit in range(len(works))]
    return [model._sample(work) for model, work in zip(models, works, strict=True)]
