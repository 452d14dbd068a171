"""The saved state from which an interrupted training run resumes."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace
from torch import Tensor, nn
from torch.optim import Optimizer

from wearable.errors import UserError
from wearable_models import checkpoint
from wearable_models.recipe import Recipe

STATE_FILE = "resume.safetensors"
MODEL_FILE = "model.safetensors"
BEST_MODEL_FILE = "best.safetensors"
INITIAL_MODEL_FILE = "initial.safetensors"
"""The weights at step 0, for `blend_initial`. Weight transfer rescales batch norms, so they differ from `weights`."""
BLENDED_MODEL_FILE = "blended.safetensors"


class TrainingProgress(msgspec.Struct, frozen=True):
    """The header of `STATE_FILE`."""

    recipe: Recipe
    completed_epochs: int = msgspec.field(name="epochs_done")
    update_count: int = msgspec.field(name="updates")
    best_ap50: float | None = None
    """The validation score of `BEST_MODEL_FILE`."""
    format: int = 1


def save_state(
    output_directory: Path, networks: Mapping[str, nn.Module], optimizer: Optimizer, progress: TrainingProgress
) -> None:
    """Store each tensor as PREFIX/NAME, where PREFIX is a key of `networks` or the optimizer's parameter index."""
    states = {name: network.state_dict() for name, network in networks.items()} | optimizer.state_dict()["state"]
    tensors = {f"{prefix}/{name}": tensor for prefix, state in states.items() for name, tensor in state.items()}
    checkpoint.write_tensors(output_directory / STATE_FILE, tensors, progress)


def restore_state(
    output_directory: Path, networks: Mapping[str, nn.Module], optimizer: Optimizer
) -> TrainingProgress | None:
    """Load `networks` and `optimizer` in place. Returns None if no state has been saved."""
    if not (output_directory / STATE_FILE).exists():
        return None
    tensors, progress = read_state(output_directory / STATE_FILE)
    states: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        prefix, name = key.split("/")
        states.setdefault(prefix, {})[name] = tensor
    for name, network in networks.items():
        network.load_state_dict(states.pop(name))
    parameter_states = {int(index): state for index, state in states.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
    return progress


def read_state(path: Path) -> tuple[dict[str, Tensor], TrainingProgress]:
    tensors, header_json = checkpoint.read_tensors(path)
    try:
        return tensors, msgspec.json.decode(header_json or "", type=TrainingProgress)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not the state of a training run. Choose another --out.") from error


def read_progress(output_directory: Path) -> TrainingProgress | None:
    """Return the progress of the run in `output_directory`, if there is one."""
    path = output_directory / STATE_FILE
    return read_state(path)[1] if path.exists() else None


def count_completed_epochs(output_directory: Path, recipe: Recipe) -> int:
    """Return 0 for a new run. Raises UserError if `output_directory` holds a run that `recipe` cannot continue."""
    progress = read_progress(output_directory)
    if progress is None:
        if any((output_directory / name).exists() for name in (MODEL_FILE, BEST_MODEL_FILE, "results.csv", "weights")):
            raise UserError(f"{output_directory} holds results that cannot be resumed. Choose another --out.")
        return 0
    saved_recipe = progress.recipe
    comparable_recipe = replace(
        saved_recipe,
        schedule=replace(saved_recipe.schedule, epochs=recipe.schedule.epochs),
        # Earlier releases did not store the teacher, and the path of a stage's result depends on the spelling of --out.
        teacher=recipe.teacher,
        teacher_stage=recipe.teacher_stage,
        weights=recipe.weights if recipe.previous_stage else saved_recipe.weights,
    )
    if comparable_recipe != recipe:
        raise UserError(
            f"{output_directory} holds a run with another recipe. Add --resume to continue that, or choose a new --out."
        )
    return progress.completed_epochs


def require_finite_loss(loss: Tensor) -> Tensor:
    """Return `loss`, or raise UserError before a diverged step can reach the saved state."""
    if not loss.isfinite():
        raise UserError(f"Training diverged: the loss is {loss.item()}. Lower learning_rate, and choose a new --out.")
    return loss
