"""Chains of recipes: each `previous_stage` is trained first, and its result initialises the next stage.

A `teacher_stage` is trained after the previous stages, and its result teaches the stage that names it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.vision.inference.model_file import is_bundled_model
from wearable_models.recipe import Recipe, load_recipe
from wearable_models.training.resume import count_completed_epochs, read_progress

STAGES_DIRECTORY_NAME = "stages"


@dataclass(frozen=True)
class Stage:
    name: str
    recipe: Recipe
    output_directory: Path

    def link_checkpoints(self, results: Mapping[str, Path]) -> Recipe:
        """Return the recipe with paths in place of stage names. `results` maps each earlier stage to its result."""
        recipe = self.recipe
        weights = results[Path(recipe.previous_stage).stem] if recipe.previous_stage else recipe.weights
        teacher_name = Path(recipe.teacher_stage).stem if recipe.teacher_stage else recipe.teacher
        return replace(recipe, weights=str(weights), teacher=str(results.get(teacher_name, recipe.teacher)))


def plan_stages(
    recipe_name: str,
    output_directory: Path,
    weights: str | None = None,
    first_stage_name: str | None = None,
    has_teacher: bool = False,
) -> list[Stage]:
    """Return the stages to train, in order. The last is `recipe_name` itself, in `output_directory`.

    `weights` initialises the first stage, and is also used wherever a recipe names the checkpoint that it replaces.
    `has_teacher` omits the last stage's `teacher_stage`.
    """
    chain = _load_chain(recipe_name, output_directory, has_teacher)
    names = [stage.name for stage in chain]
    if first_stage_name is not None and first_stage_name not in names:
        raise UserError(f"{recipe_name} has no stage {first_stage_name}. Give one of: {', '.join(names)}.")
    first_index = names.index(first_stage_name) if first_stage_name else 0
    first_recipe = chain[first_index].recipe
    initial_weights = weights or first_recipe.weights
    replaced_name = Path(first_recipe.previous_stage).stem or first_recipe.weights
    stages: list[Stage] = []
    for stage in chain[first_index:]:
        recipe = stage.recipe
        if Path(recipe.previous_stage).stem in names[:first_index]:
            recipe = replace(recipe, previous_stage="")
        if not stages or (not stage.recipe.previous_stage and recipe.weights == replaced_name):
            recipe = replace(recipe, weights=initial_weights)
        if recipe.teacher == replaced_name:
            recipe = replace(recipe, teacher=initial_weights)
        stages.append(Stage(stage.name, recipe, stage.output_directory))
    return stages


def _load_chain(recipe_name: str, output_directory: Path, has_teacher: bool) -> list[Stage]:
    """Return each stage after its previous stage and its teacher stage. One that several need is listed once."""
    chain: list[Stage] = []
    sources_by_name: dict[str, str] = {}

    def add_stage(source: str, directory: Path) -> None:
        name = Path(source).stem
        if name in sources_by_name:
            if sources_by_name[name] == source and any(stage.name == name for stage in chain):
                return
            raise UserError(f"{recipe_name} has two stages called {name}. Correct previous_stage, or rename a file.")
        sources_by_name[name] = source
        recipe = load_recipe(source)
        if has_teacher and source == recipe_name:
            recipe = replace(recipe, teacher_stage="")
        for required_source in filter(None, (recipe.previous_stage, recipe.teacher_stage)):
            add_stage(required_source, output_directory / STAGES_DIRECTORY_NAME / Path(required_source).stem)
        chain.append(Stage(name, recipe, directory))

    add_stage(recipe_name, output_directory)
    return chain


def remove_datasets(stages: Sequence[Stage], dataset_paths: Sequence[str | Path]) -> list[Stage]:
    """Return `stages` without the `[[data]]` tables that name one of `dataset_paths`."""
    if not dataset_paths:
        return list(stages)
    resolved_paths = {
        source.path: _resolve_dataset_path(source.path) for stage in stages for source in stage.recipe.data
    }
    used_paths = set(resolved_paths.values())
    if unused_path := next((path for path in dataset_paths if _resolve_dataset_path(path) not in used_paths), None):
        raise UserError(f"No stage trains on {unused_path}. Give --leave-out the path of one of the recipe's datasets.")
    removed_paths = set(map(_resolve_dataset_path, dataset_paths))
    remaining_stages = []
    for stage in stages:
        data = tuple(source for source in stage.recipe.data if resolved_paths[source.path] not in removed_paths)
        if stage.recipe.data and not data:
            raise UserError(f"The stage {stage.name} has no data left. Remove a --leave-out.")
        remaining_stages.append(dataclasses.replace(stage, recipe=replace(stage.recipe, data=data)))
    return remaining_stages


def _resolve_dataset_path(path: str | Path) -> Path:
    expanded_path = expand_path(path)
    return (expanded_path / "data.yaml" if expanded_path.is_dir() else expanded_path).resolve()


def check_stages(stages: Sequence[Stage]) -> None:
    """Raise UserError now for what would otherwise stop a later stage, after hours of training."""
    _check_saved_runs(stages)
    _check_input_paths(stages)


def _check_saved_runs(stages: Sequence[Stage]) -> None:
    unfinished_stage = None
    for stage in stages:
        progress = read_progress(stage.output_directory)
        if progress and unfinished_stage:
            raise UserError(
                f"{stage.output_directory} holds a run that did not start from {unfinished_stage.output_directory}. "
                f"Continue it with --resume --out {stage.output_directory}, or choose a new --out."
            )
        # Without a saved state, `count_completed_epochs` refuses a directory that holds other results.
        epoch_count = (
            progress.completed_epochs if progress else count_completed_epochs(stage.output_directory, stage.recipe)
        )
        if epoch_count < stage.recipe.schedule.epochs:
            unfinished_stage = stage


def _check_input_paths(stages: Sequence[Stage]) -> None:
    earlier_names: list[str] = []
    for stage in stages:
        if not stage.recipe.data:
            raise UserError(f"The stage {stage.name} names no data. Add [[data]] or data_from to its recipe.")
        paths = [source.path for source in stage.recipe.data]
        teacher = stage.recipe.teacher
        if teacher and teacher not in earlier_names and not is_bundled_model(teacher):
            paths.append(teacher)
        if missing_path := next((path for path in paths if not expand_path(path).exists()), None):
            raise UserError(
                f"The stage {stage.name} needs {missing_path}, which does not exist. Add it, or choose --from-stage."
            )
        earlier_names.append(stage.name)
