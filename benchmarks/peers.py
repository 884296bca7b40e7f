"""The methods that the SV-NN's tables set beside it. Each has scikit-learn's `fit` and `predict`, on images."""

import nibabel
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from torch import nn

from pyrogrove import BNNClassifier
from pyrogrove.utils.workers import one_thread


class TorchClassifier:
    """Adam on the cross-entropy for a fixed number of steps, so that no test set picks the stopping point."""

    def __init__(self, layers, seed, steps=200):
        self.layers, self.seed, self.steps = layers, seed, steps

    def _tensor(self, X):
        return torch.tensor(X - self.centre)[:, None]

    def fit(self, X, y):
        self.centre = X.mean(0)
        X, y = self._tensor(X), torch.tensor(y, dtype=torch.float32)
        with one_thread(), torch.random.fork_rng():
            torch.manual_seed(self.seed)
            self.network = nn.Sequential(*self.layers(), nn.LazyLinear(1))
            self.network(X[:1])
            self.network.to(memory_format=torch.channels_last)  # several times faster pooling
            optimiser = torch.optim.Adam(self.network.parameters(), 3e-3)
            for _ in range(max(self.steps, len(X) // 4)):
                rows = torch.randperm(len(X))[:32]
                optimiser.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(
                    self.network(X[rows])[:, 0], y[rows]
                ).backward()
                optimiser.step()
        return self

    def predict(self, X):
        with one_thread(), torch.no_grad():
            return torch.cat([self.network(x)[:, 0] > 0 for x in self._tensor(X).split(256)]).long().numpy()


def convolution(filters, size):
    return [nn.LazyConv2d(filters, size), nn.MaxPool2d(2), nn.ReLU()]


def dense(*widths):
    return [nn.Flatten(), *(layer for width in widths for layer in (nn.LazyLinear(width), nn.ReLU()))]


#: The sizes that the paper gives. It gives none for Fashion-MNIST's two convolutions, or for a dense
#: network on the simulation.
NETWORKS = {
    "simulation": {"CNN": lambda: convolution(32, 5) + dense(32), "dense network": lambda: dense(32)},
    "mnist": {"CNN": lambda: convolution(8, 3) + dense(), "dense network": lambda: dense(8)},
    "fashion": {
        "CNN": lambda: convolution(8, 3) + convolution(16, 3) + dense(),
        "dense network": lambda: dense(128, 64),
    },
}


def flatten(X):
    return X.reshape(len(X), -1)


def as_nifti(X):
    return nibabel.Nifti1Image(np.moveaxis(X, 0, -1)[:, :, None], np.eye(4))


def tuned(model, scoring):
    """Choose the penalty by cross-validation on the training images, by a score that seldom ties."""
    return GridSearchCV(model, {"C": [100, 10, 1, 0.1]}, scoring=scoring, cv=3)


def peer(name, data, seed):
    if name in NETWORKS[data]:
        return TorchClassifier(NETWORKS[data][name], seed)
    if name == "SpaceNet":
        from nilearn.decoding import SpaceNetClassifier

        mask = nibabel.Nifti1Image(np.ones((30, 30, 1), np.uint8), np.eye(4))
        model = SpaceNetClassifier(penalty="tv-l1", mask=mask, cv=3, screening_percentile=100, verbose=0)
        return make_pipeline(FunctionTransformer(as_nifti), model)
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "logistic, tuned": tuned(LogisticRegression(max_iter=1000), "neg_log_loss"),
        "RBF SVM": SVC(),
        "RBF SVM, tuned": tuned(SVC(), "roc_auc"),
        "BNNClassifier": BNNClassifier(random_state=seed, progress=False),
    }
    return make_pipeline(FunctionTransformer(flatten), models[name])
