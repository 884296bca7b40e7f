"""The SV-NN's log posterior density and its gradient on a CPU, from the compiled products and a compiled head."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled, in_place
from pyrogrove.models.likelihoods.compiled import LOG_ROOT_TWO_PI
from pyrogrove.models.likelihoods.noisy import Noisy
from pyrogrove.models.sites import Sites, site_sizes
from pyrogrove.models.spatial.coarsening import spans
from pyrogrove.models.spatial.fused import Projection
from pyrogrove.models.spatial.principal_axes import PrincipalAxes
from pyrogrove.models.spatial.products import Chains
from pyrogrove.models.spatial.spectral import SpectralBasis
from pyrogrove.models.svnn import compiled_head, compiled_marginal, compiled_noncentred
from pyrogrove.models.svnn.compiled_head import Batch, Head
from pyrogrove.models.svnn.compiled_moderation import moderation_stage
from pyrogrove.models.svnn.compiled_offsets import diffuse_stage, intercepts_stage
from pyrogrove.models.svnn.model import SVNN

#: Chains share their calls until they have this many fields' values and products, as calls then cost little.
_SHARED_NUMBERS = 20_000


def can_compile(model: Any) -> bool:
    """Say whether `CompiledGradient` computes this model. A subclass may define any other predictor."""
    if type(model) is not SVNN or model.activation not in ("relu", None) or model.dense_layers:
        return False
    fusable = model.prior.fusable and (model.diffuse is None or model.diffuse.fusable)
    return fusable and model.likelihood.compiled_kernel() is not None


def chains_together(model: SVNN, rows: int) -> int:
    """Return how many chains one `CompiledGradient` should have. A mesh's large basis is worth reading for two."""
    on_mesh = any(isinstance(part.basis, SpectralBasis) for part in model.prior.parts)
    return max(1 + on_mesh, _SHARED_NUMBERS // (model.prior.units * (model.prior.nodes + rows)))


class CompiledGradient:
    """A call fills the `values` (chains,) and the `gradient` at the `position`, both (chains, size), of some chains.

    If the intercept is not among the `sites`, the likelihood is that of the `Marginal` or the `NonCentred` model.
    """

    def __init__(self, model: SVNN, sites: Sites, chains: int, dtype: Any) -> None:
        self.model, likelihood, prior = model, model.likelihood, model.prior
        self.places = dict(zip(sites, spans(site_sizes(sites)), strict=True))
        self.starts = starts = {name: at.start for name, at in self.places.items()}
        arrays = Chains.empty(chains, sum(site_sizes(sites)), dtype)
        self.position, self.gradient, self.values = arrays.position, arrays.gradient, np.zeros(chains, dtype)
        parts = prior.compiled_parts(arrays, starts, model.image_scales[:, 0])
        self.projections = [Projection(weights, places, prior.units) for weights, places in parts]
        family = [self.places[name] for name in likelihood.sites] or [slice(0, 0)]
        self.head = Head(
            model.activation is None,
            int(likelihood.outputs),
            model.output_unit,
            float(model.softplus_beta),
            float(model.bias_sd),
            float(cast(Noisy, likelihood).log_noise_centre) if likelihood.has_noise else np.nan,
            family[0].start,
            family[-1].stop,
            model.volume.terms if model.volume else 0,
            float(model.volume.sharpness) if model.volume else 1.0,
            **{name: start for name, start in starts.items() if name in Head._fields},
        )
        #: Arrays that a sampler keeps with these chains from one call to the next.
        self.scratch: dict[str, Any] = {}
        self._calls: list[Callable[[], Any]] = []

    def __call__(self) -> None:
        for call in self._calls:
            call()

    @property
    def weights_in_use(self) -> int:
        """How many weights were not zero in the latest call."""
        return sum(int(projection.listed.runs[-1]) for projection in self.projections)

    def load(
        self,
        inputs: Sequence[Any],
        y: ndarray,
        weights: ndarray | None = None,
        working_response: ndarray | None = None,
    ) -> None:
        """Set the data of all later calls. `y`, and each half of a `working_response`, is (1 or chains, rows)."""
        model, z, rows = self.model, self.position, y.shape[-1]
        model.check_covariates(inputs)
        # Compiled code checks no index.
        if any(len(x) != rows for x in (*inputs, *([] if weights is None else [weights]))):
            raise ValueError(f"Give each input, and any weights, for all {rows} outcomes.")
        table = inputs[1].numpy() if len(inputs) > 1 else np.empty((rows, 0))
        integrated = model.diffuse is not None and "diffuse_z" not in self.places
        axes = cast(PrincipalAxes, model.diffuse).by_axis if integrated else np.empty((0, rows))
        batch = Batch(
            position=z,
            covariates=np.array(table[:, : model.covariates].T, z.dtype, order="C"),
            y=np.array(y, z.dtype, order="C"),
            projected=np.zeros((len(z), model.units, rows), z.dtype),
            offset=np.zeros((len(z), self.head.outputs, rows), z.dtype),
            signal=np.zeros((len(z), len(axes))),
            values=self.values,
            gradient=self.gradient,
        )
        pairs = zip(self.projections, model.prior.images_by_part(inputs[0]), strict=True)
        stages = [diffuse_stage(model.diffuse, self.starts, batch, inputs[0])] if model.diffuse else []
        stages += [intercepts_stage(model.intercepts, self.starts, batch, table)] if model.intercepts else []
        products = (
            np.zeros((len(z), model.prior.units, rows), z.dtype) if model.moderation else batch.projected
        )
        onto = [projection.onto(images, products) for projection, images in pairs]
        stages += (
            [moderation_stage(model.moderation, self.starts, batch, products, onto)]
            if model.moderation
            else onto
        )
        kernel = model.likelihood.compiled_kernel()
        if "intercept_z" in self.places:
            counts = np.ones(rows, z.dtype) if weights is None else np.array(weights, z.dtype)
            head = partial(compiled_head.log_likelihood, kernel, self.head, batch, counts)
        elif working_response is not None:
            by_line = np.ascontiguousarray(working_response.swapaxes(0, 1))
            head = partial(compiled_noncentred.log_likelihood, kernel, self.head, batch, by_line)
        else:
            head = partial(compiled_marginal.log_likelihood, self.head, batch, axes)
        scalars = [self.places[name] for name in model.prior.sites if name != "coefficients"]
        added_to = np.array([at for site in scalars for at in range(site.start, site.stop)], np.int64)
        self._calls = [
            partial(_clear, batch, added_to),
            *(call for stage in stages for call in stage.forward),
            head,
            *(call for stage in stages for call in stage.backward),
            partial(_add_prior, batch),
        ]


@compiled
def _clear(batch: Batch, sites: ndarray) -> None:
    """Zero what the stages add to: the products, the offset, and the gradient in these `sites`."""
    batch.projected.fill(0)
    batch.offset.fill(0)
    for gradient in batch.gradient:
        for at in sites:
            gradient[at] = 0


@in_place
def _add_prior(batch: Batch) -> None:
    for c in range(len(batch.position)):
        z = batch.position[c]
        gradient, squares = batch.gradient[c], 0.0
        for i in range(len(z)):
            gradient[i] -= z[i]
            squares += np.float64(z[i] * z[i])
        batch.values[c] -= squares / 2 + len(z) * LOG_ROOT_TWO_PI
