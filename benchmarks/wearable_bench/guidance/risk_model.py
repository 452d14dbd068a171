"""`wearable bench risk-model`: fits the risk model to simulated and real tracks, and ranks its features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator

from wearable.io.files import write_bytes_atomically
from wearable.messages import FloatArray
from wearable_bench.guidance.clip_samples import generate_clip_samples
from wearable_bench.guidance.risk_samples import RiskSample, generate_samples

_OUTPUT_NAMES = ("collision_logit", "close_pass_logit", "log_ttc_correction")
_HIDDEN_UNIT_COUNTS = (32, 16)
_STEP_COUNT = 40_000
_BATCH_SIZE = 256
_LEARNING_RATE = 0.004
_WEIGHT_DECAY = 1e-4
_COLLISION_CLEARANCE_M = 0.25
_LABEL_SOFTNESS_M = 0.04
_MAX_TTC_S = 9.0
_MAX_ERRORS = np.array([1, 1, 0.3], np.float32)
_CLIP_SAMPLE_REPEAT_COUNT = 3


@dataclass(frozen=True)
class TrainingSet:
    inputs: FloatArray
    """Shape (samples, features)."""
    targets: FloatArray
    """Shape (samples, 3): two probabilities, and the log of the true over the filtered time to contact."""
    weights: FloatArray
    """Shape (samples, 3): the weight of each target in the loss."""


@dataclass(frozen=True)
class Perceptron:
    weights: list[FloatArray]
    """One (inputs, outputs) matrix for each layer."""
    biases: list[FloatArray]

    def compute_activations(self, inputs: FloatArray) -> list[FloatArray]:
        """Return `inputs`, each hidden layer, and the outputs with the two logits converted to probabilities."""
        activations = [inputs]
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activations.append(np.tanh(activations[-1] @ weights + biases))
        outputs = activations[-1] @ self.weights[-1] + self.biases[-1]
        outputs[:, :2] = _compute_sigmoid(outputs[:, :2])
        return [*activations, outputs]

    def compute_gradients(self, batch: TrainingSet) -> list[FloatArray]:
        """Return the gradients of `weights` and then of `biases`, for cross-entropy plus a Huber loss."""
        *layer_inputs, outputs = self.compute_activations(batch.inputs)
        errors = (outputs - batch.targets).clip(-_MAX_ERRORS, _MAX_ERRORS)
        deltas = [errors * batch.weights / len(errors)]
        for weights, hidden in zip(self.weights[:0:-1], layer_inputs[:0:-1], strict=True):
            deltas.insert(0, deltas[0] @ weights.T * (1 - hidden**2))
        weight_gradients = [inputs.T @ delta for inputs, delta in zip(layer_inputs, deltas, strict=True)]
        return weight_gradients + [delta.sum(axis=0) for delta in deltas]


def _compute_sigmoid(values: FloatArray) -> FloatArray:
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def build_training_set(samples: Sequence[RiskSample]) -> TrainingSet:
    inputs = np.array([list(sample.features.values()) for sample in samples], np.float32)
    outcomes = [(sample.clearance_m, sample.reach_m, sample.ttc_s or 0, sample.features["ttc"]) for sample in samples]
    clearances_m, reaches_m, ttcs_s, filtered_log_ttcs = np.array(outcomes, np.float32).T
    collides = _compute_sigmoid((_COLLISION_CLEARANCE_M - clearances_m) / _LABEL_SOFTNESS_M)
    passes_close = _compute_sigmoid((reaches_m - clearances_m) / _LABEL_SOFTNESS_M)
    log_ttc_corrections = np.log(ttcs_s.clip(0.2)) - filtered_log_ttcs
    # Distant futures and the last half second matter little, and the time to contact only if the object comes close.
    relevance = np.where((ttcs_s > _MAX_TTC_S) & (passes_close > 0.5), 0.2, 1).astype(np.float32)
    ttc_weights = np.where(ttcs_s > 0.5, 3 * passes_close * relevance, 0)
    return TrainingSet(
        inputs=inputs,
        targets=np.column_stack([collides, passes_close, log_ttc_corrections]),
        weights=np.column_stack([relevance, relevance / 2, ttc_weights]),
    )


def fit_perceptron(training_set: TrainingSet, rng: Generator, step_count: int = _STEP_COUNT) -> Perceptron:
    """Fit with Adam. The inputs' standardisation is folded into the result."""
    means = training_set.inputs.mean(axis=0)
    stds = training_set.inputs.std(axis=0) + 1e-3
    inputs = (training_set.inputs - means) / stds
    shapes = list(pairwise((len(means), *_HIDDEN_UNIT_COUNTS, len(_OUTPUT_NAMES))))
    model = Perceptron(
        weights=[rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes],
        biases=[np.zeros(shape[1], np.float32) for shape in shapes],
    )
    parameters = model.weights + model.biases
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    for step in range(step_count):
        rows = rng.integers(len(inputs), size=_BATCH_SIZE)
        batch = TrainingSet(inputs[rows], training_set.targets[rows], training_set.weights[rows])
        gradients = model.compute_gradients(batch)
        learning_rate = _LEARNING_RATE * min((step + 1) / 200, 1 - step / step_count)
        for parameter, gradient, (mean, mean_square) in zip(parameters, gradients, moments, strict=True):
            regularised = gradient + _WEIGHT_DECAY * parameter
            mean += 0.1 * (regularised - mean)
            mean_square += 0.01 * (regularised**2 - mean_square)
            parameter -= learning_rate * mean / (np.sqrt(mean_square) + 1e-8)
    model.weights[0] = model.weights[0] / stds[:, None]
    model.biases[0] = model.biases[0] - means @ model.weights[0]
    return model


def compute_collision_loss(model: Perceptron, inputs: FloatArray, targets: FloatArray) -> float:
    """Return the mean cross-entropy of the collision probability."""
    probabilities = model.compute_activations(inputs)[-1][:, 0].clip(1e-6, 1 - 1e-6)
    collides = targets[:, 0]
    return float(-np.mean(collides * np.log(probabilities) + (1 - collides) * np.log1p(-probabilities)))


def format_weights_module(model: Perceptron, feature_names: Sequence[str]) -> str:
    def format_row(values: FloatArray) -> str:
        return f"({', '.join(f'{value:.3f}' for value in values)})"

    def format_table(names: Sequence[str], rows: FloatArray) -> str:
        lines = (f'    "{name}": {format_row(row)},\n' for name, row in zip(names, rows, strict=True))
        return f"{{\n{''.join(lines)}}}"

    first_weights, second_weights, output_weights = model.weights
    first_biases, second_biases, output_biases = model.biases
    second_rows = "".join(f"    {format_row(row)},\n" for row in second_weights)
    return (
        '"""Written by `wearable bench risk-model --out`. Each column is a hidden unit."""\n\n'
        "# ruff: noqa: E501\n# fmt: off\n"
        f"INPUT_WEIGHTS: dict[str, tuple[float, ...]] = {format_table(feature_names, first_weights)}\n"
        f"HIDDEN_BIASES = {format_row(first_biases)}\n"
        f"SECOND_LAYER_WEIGHTS: tuple[tuple[float, ...], ...] = (\n{second_rows})\n"
        f"SECOND_LAYER_BIASES = {format_row(second_biases)}\n"
        f"OUTPUT_WEIGHTS: dict[str, tuple[float, ...]] = {format_table(_OUTPUT_NAMES, output_weights.T)}\n"
        f"OUTPUT_BIASES = {format_row(output_biases)}\n"
    )


def fit_and_report(
    samples_by_scene: Sequence[Sequence[RiskSample]],
    seed: int,
    output_path: Path | None,
    step_count: int = _STEP_COUNT,
    clip_samples: Sequence[RiskSample] = (),
) -> Iterator[str]:
    """Fit to `clip_samples` and the first nine tenths of the scenes, and validate on the rest."""
    split_index = round(0.9 * len(samples_by_scene))
    training_samples = [sample for samples in samples_by_scene[:split_index] for sample in samples]
    validation_set = build_training_set([sample for samples in samples_by_scene[split_index:] for sample in samples])
    feature_names = list(training_samples[0].features)
    rng = np.random.default_rng(seed)
    training_set = build_training_set(training_samples + list(clip_samples) * _CLIP_SAMPLE_REPEAT_COUNT)
    model = fit_perceptron(training_set, rng, step_count)
    if output_path:
        write_bytes_atomically(output_path, format_weights_module(model, feature_names).encode())
    loss = compute_collision_loss(model, validation_set.inputs, validation_set.targets)
    yield (
        f"Fitted to {len(training_samples)} simulated and {len(clip_samples)} real samples. "
        f"Validation cross-entropy of simulated collisions: {loss:.3f}."
    )
    importances = {}
    for column, name in enumerate(feature_names):
        shuffled_inputs = validation_set.inputs.copy()
        rng.shuffle(shuffled_inputs[:, column])
        importances[name] = compute_collision_loss(model, shuffled_inputs, validation_set.targets) - loss
    for name in sorted(importances, key=importances.__getitem__, reverse=True):
        yield f"Shuffling {name} adds {importances[name]:.3f}."


def run_benchmark(
    count: int, seed: int, output_path: Path | None, clip_directory: Path | None, cache_directory: Path | None
) -> Iterator[str]:
    clip_samples = list(generate_clip_samples(clip_directory, cache_directory, seed)) if clip_directory else []
    samples_by_scene = [generate_samples(index, seed) for index in range(count)]
    yield from fit_and_report(samples_by_scene, seed, output_path, clip_samples=clip_samples)
