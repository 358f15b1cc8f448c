"""A fitted scikit-learn classifier as a torch module with the same probabilities."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

from expunge.arrays import Floats
from expunge.errors import InputError
from expunge.models.estimators.base import dense
from expunge.models.estimators.objectives import refuse_other_settings
from expunge.networks.kind import Network

ACTIVATIONS = {"identity": nn.Identity, "logistic": nn.Sigmoid, "relu": nn.ReLU, "tanh": nn.Tanh}


def as_module(model: Any) -> nn.Sequential:
    """From a `LogisticRegression` or an `MLPClassifier`. The outputs are in the network kind's order."""
    if type(model) not in (LogisticRegression, MLPClassifier) or not hasattr(model, "classes_"):
        raise InputError("only a fitted LogisticRegression or MLPClassifier can become a network")
    refuse_other_settings(model)
    deep, names = isinstance(model, MLPClassifier), [str(name) for name in model.classes_]
    *hidden, (weights, bias) = (
        zip(model.coefs_, model.intercepts_, strict=True)
        if deep
        else [(dense(model.coef_).T, model.intercept_)]
    )
    if deep and model.out_activation_ != "softmax" and weights.shape[1] > 1:
        raise InputError("a classifier with several labels a record cannot become a network")
    # With two classes, scikit-learn keeps only the log-odds of the second.
    coding = np.eye(len(names)) if weights.shape[1] > 1 else np.array([[-0.5, 0.5]])
    coding = coding[:, [names.index(name) for name in Network().classes_of(names)]]
    layers = [part for pair in hidden for part in (_linear(*pair), ACTIVATIONS[model.activation]())]
    return nn.Sequential(*layers, _linear(weights @ coding, bias @ coding))


def _linear(weights: Floats, bias: Floats) -> nn.Linear:
    layer = nn.Linear(len(weights), len(bias), dtype=torch.float64)
    layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    return layer
