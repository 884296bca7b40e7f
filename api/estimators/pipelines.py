"""What the networks and the neural trees share: a fitted `Pipeline`."""

import numpy as np
import xarray as xr

from pyrogrove.analysis import sentences
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.tabular import PRIOR_DRAWS, TabularEstimator, label_rows
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.models.likelihoods.outcome import Outcome, Summary


class PipelineEstimator(TabularEstimator):
    """An estimator whose last stage is networks."""

    def _draws(self, x: np.ndarray) -> Summary:
        return self._pipeline.draws(x)

    def _finish(
        self,
        pipeline: Pipeline,
        feed: Feed,
        outcome: Outcome,
        rng: np.random.Generator,
        p: float | None,
        chains: int = 1,
    ) -> Fit:
        """Keep the pipeline, given its `feed` at the training rows and any geometric prior on its width."""

        def labelled(own: Pipeline, count: int) -> xr.Dataset:
            return label_rows(
                outcome, count, own.summarise(feed) | {"hidden_units": own.networks.hidden_units}
            )

        self._pipeline: Pipeline = pipeline
        self._prior = labelled(pipeline.prior(PRIOR_DRAWS, rng, p), 1)
        problems = tuple(map(sentences.unsettled_network, pipeline.networks.unsettled))
        return Fit(
            outcome, labelled(pipeline, chains), xr.Dataset(), "evidence", markov=False, problems=problems
        )
