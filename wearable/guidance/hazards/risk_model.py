"""The risk model: a perceptron with two hidden layers, from a track's named features to three outputs.

`wearable bench risk-model` fits it to simulated scenes and real clips, and ranks the features by importance.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wearable.guidance.hazards import risk_weights

_INPUT_WEIGHTS = np.array(list(risk_weights.INPUT_WEIGHTS.values()))
_HIDDEN_BIASES = np.array(risk_weights.HIDDEN_BIASES)
_SECOND_LAYER_WEIGHTS = np.array(risk_weights.SECOND_LAYER_WEIGHTS)
_SECOND_LAYER_BIASES = np.array(risk_weights.SECOND_LAYER_BIASES)
_OUTPUT_WEIGHTS = np.array(list(risk_weights.OUTPUT_WEIGHTS.values()))
_OUTPUT_BIASES = np.array(risk_weights.OUTPUT_BIASES)


@dataclass(frozen=True, slots=True, kw_only=True)
class Risk:
    collision_probability: float
    close_pass_probability: float
    """The probability that the object collides or passes within reach."""
    ttc_s: float
    """The time to the closest approach, which allows for turning and for the lag of a young track's filter."""


def predict_risk(features: Mapping[str, float]) -> Risk:
    inputs = np.array([features[name] for name in risk_weights.INPUT_WEIGHTS])
    hidden = np.tanh(inputs @ _INPUT_WEIGHTS + _HIDDEN_BIASES)
    hidden = np.tanh(hidden @ _SECOND_LAYER_WEIGHTS + _SECOND_LAYER_BIASES)
    collision_logit, close_pass_logit, log_ttc_correction = (_OUTPUT_WEIGHTS @ hidden + _OUTPUT_BIASES).tolist()
    return Risk(
        collision_probability=1 / (1 + math.exp(-collision_logit)),
        close_pass_probability=1 / (1 + math.exp(-close_pass_logit)),
        ttc_s=math.exp(features["ttc"] + log_ttc_correction),
    )
