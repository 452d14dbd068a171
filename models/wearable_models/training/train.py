"""`wearable train`: validate the recipe and the datasets, then start or resume a run."""

import dataclasses
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

import cv2
import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import select_device

from wearable.class_definitions import ClassDefinition, is_built_in_class
from wearable.config import migrate_model_name
from wearable.diagnostics.retention import render_reference_images
from wearable.errors import UserError
from wearable.io.files import expand_path, make_directory
from wearable.messages import ImageArray
from wearable_models import checkpoint
from wearable_models.architectures.detector import build_detector, list_all_classes, to_input_tensor
from wearable_models.augmentation import copy_paste
from wearable_models.compression.pruning import prune_channels
from wearable_models.crossing import training_loop
from wearable_models.crossing.networks import NETWORKS
from wearable_models.data.class_info import find_generic_classes
from wearable_models.data.dataset import DetectionDataset, LabelledImage, load_dataset, verify_images
from wearable_models.recipe import DataSourceConfig, ModelConfig, Recipe, ScheduleConfig, list_named_models, load_recipe
from wearable_models.training import class_selection, trainer
from wearable_models.training.batches import BatchGenerator
from wearable_models.training.branch_trainer import run_branch_training
from wearable_models.training.distillation import Teacher
from wearable_models.training.resume import (
    BEST_MODEL_FILE,
    BLENDED_MODEL_FILE,
    INITIAL_MODEL_FILE,
    MODEL_FILE,
    count_completed_epochs,
    read_progress,
)
from wearable_models.training.stages import check_stages, plan_stages, remove_datasets
from wearable_models.training.weight_transfer import transfer_weights
from wearable_models.walkway.network import is_walkway_checkpoint, load_walkway_network, save_walkway_network
from wearable_models.walkway.training import WalkwayRun, build_initial_network, load_walkway_run, train_walkway_network

DEFAULT_RECIPE = "finetune"
_BRANCH_RECIPE = "add-classes"
_WALKWAY_RECIPE = "walkway"
_WALKWAY_FINETUNE_RECIPE = "walkway-finetune"
_MAX_CALIBRATION_PIXELS = 20_000_000
_BACKGROUND_SHARE_FACTOR = 0.4
"""Scales the sampling weight of a dataset that has no box of a branch's classes."""
_RENDERED_BACKGROUND_FRACTION = 0.06


@dataclass(frozen=True)
class _RunInputs:
    """The datasets, each list in the order of the recipe's `data`, and the resources of one run."""

    train_datasets: list[DetectionDataset]
    validation_datasets: list[DetectionDataset]
    devices: list[str]
    thread_count: int
    output_directory: Path
    initial_model: DetectionModel | None = None
    class_definitions: tuple[ClassDefinition, ...] = ()
    saved_recipe: Recipe | None = None
    """The recipe of the run that `output_directory` already holds."""

    @property
    def image_count(self) -> int:
        return sum(len(dataset.samples) for dataset in self.train_datasets)


@dataclass(frozen=True)
class _Overrides:
    """The options that replace a recipe's settings. In a chain, they apply to the last stage only."""

    model_name: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    input_size: int | None = None
    learning_rate: float | None = None
    unfreezes: bool = False
    may_add_branch: bool = False
    """Switch to `_BRANCH_RECIPE` if the data adds a class."""


def train_model(
    recipe: str | Path = DEFAULT_RECIPE,
    *,
    data: str | Path | Sequence[str | Path] | None = None,
    out: str | Path = "runs/train",
    model: str | None = None,
    weights: str | Path | None = None,
    teacher: str | Path | None = None,
    from_stage: str | None = None,
    leave_out: str | Path | Sequence[str | Path] | None = None,
    resume: bool = False,
    epochs: int | None = None,
    batch: int | None = None,
    imgsz: int | None = None,
    lr: float | None = None,
    unfreeze: bool = False,
    device: str | int = "cpu",
    threads: int | None = None,
) -> Path:
    """`wearable train`, with its options as arguments. Returns the blended, the best or else the last checkpoint."""
    output_directory = expand_path(out)
    devices = _parse_devices(str(device))
    thread_count = threads or max((os.process_cpu_count() or 1) - 1, 1)
    teacher_name = str(teacher) if teacher else None
    if resume:
        saved_recipe = _replace_teacher(_read_resumed_recipe(output_directory), teacher_name)
        return _train_stage(saved_recipe, _Overrides(epochs=epochs), output_directory, devices, thread_count)
    data_paths = _list_paths(data)
    weights_name = migrate_model_name(str(weights)) if weights else None
    if recipe == _WALKWAY_RECIPE and data_paths and not from_stage and is_walkway_checkpoint(weights_name or "walkway"):
        recipe = _WALKWAY_FINETUNE_RECIPE
    # The earlier stages of a built-in recipe need the public datasets, which a user with other data does not have.
    first_stage_name = from_stage or (Path(recipe).stem if data_paths else None)
    *earlier_stages, last_stage = plan_stages(
        str(recipe), output_directory, weights_name, first_stage_name, has_teacher=bool(teacher)
    )
    last_recipe = _replace_teacher(_apply_overrides(last_stage.recipe, data_paths, model), teacher_name)
    stages = [*earlier_stages, dataclasses.replace(last_stage, recipe=last_recipe)]
    stages = remove_datasets(stages, _list_paths(leave_out))
    overrides = _Overrides(
        model_name=model,
        epochs=epochs,
        batch_size=batch,
        input_size=imgsz,
        learning_rate=lr,
        unfreezes=unfreeze,
        may_add_branch=recipe == DEFAULT_RECIPE and not (model or teacher or unfreeze),
    )
    _check_options(last_recipe, overrides, devices)
    if earlier_stages:
        check_stages(stages)
    results: dict[str, Path] = {}
    for number, stage in enumerate(stages, 1):
        if earlier_stages:
            print(f"Stage {number} of {len(stages)}: {stage.name}.", flush=True)
        stage_overrides = overrides if number == len(stages) else _Overrides()
        results[stage.name] = _train_stage(
            stage.link_checkpoints(results), stage_overrides, stage.output_directory, devices, thread_count
        )
    return results[last_stage.name]


def _list_paths(paths: str | Path | Sequence[str | Path] | None) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths or ())


def _read_resumed_recipe(output_directory: Path) -> Recipe:
    progress = read_progress(output_directory)
    if progress is None:
        raise UserError(f"{output_directory} holds no run to resume. Check --out, or repeat the original command.")
    # `_train_branch` derives the model table that it stores.
    return replace(progress.recipe, model=None) if progress.recipe.freeze_base else progress.recipe


def _replace_teacher(recipe: Recipe, teacher_name: str | None) -> Recipe:
    if teacher_name is None:
        return recipe
    if recipe.task == "walkway":
        return replace(recipe, walkway=replace(recipe.walkway, teacher=teacher_name))
    if recipe.task != "detect":
        raise UserError(f"The task '{recipe.task}' takes no --teacher. Remove that option.")
    return replace(recipe, teacher=teacher_name)


def _check_options(recipe: Recipe, overrides: _Overrides, devices: Sequence[str]) -> None:
    if recipe.task != "detect" and (overrides.model_name or overrides.input_size or len(devices) > 1):
        raise UserError(f"The task '{recipe.task}' takes no --model or --imgsz, and one device. Remove that option.")


def _train_stage(
    recipe: Recipe, overrides: _Overrides, output_directory: Path, devices: list[str], thread_count: int
) -> Path:
    """Start, resume or skip the run of one recipe, and return the path of its result."""
    progress = read_progress(output_directory)
    if recipe.task == "walkway":
        if overrides.unfreezes:
            recipe = replace(recipe, walkway=replace(recipe.walkway, frozen_layers=0))
        run = load_walkway_run(recipe, devices[0], thread_count, output_directory)
        recipe = replace(recipe, schedule=_resolve_schedule(recipe, run.image_count, overrides))
        _train_walkway(recipe, run)
    else:
        inputs = _load_inputs(recipe, progress.recipe if progress else None, output_directory, devices, thread_count)
        if overrides.unfreezes:
            recipe = replace(recipe, freeze_base=False, schedule=replace(recipe.schedule, frozen_layers=0))
        elif overrides.may_add_branch and _should_train_branch(inputs):
            recipe = replace(load_recipe(_BRANCH_RECIPE), data=recipe.data, weights=recipe.weights)
        recipe = replace(recipe, schedule=_resolve_schedule(recipe, inputs.image_count, overrides))
        _train_on_boxes(recipe, inputs)
    if progress and progress.completed_epochs >= recipe.schedule.epochs:
        print(f"This run is already finished: {output_directory / MODEL_FILE}. To continue, raise its epochs.")
    else:
        print(f"Wrote {output_directory / MODEL_FILE}.")
    return _finalize_result(recipe, output_directory)


def _load_inputs(
    recipe: Recipe, saved_recipe: Recipe | None, output_directory: Path, devices: list[str], thread_count: int
) -> _RunInputs:
    load_split = cache(load_dataset)  # several [[data]] tables may name one dataset
    train_datasets = [load_split(source.path, "train") for source in recipe.data]
    validation_datasets = [load_split(source.path, "val", required=False) for source in recipe.data]
    initial_model = None
    if saved_recipe and saved_recipe.freeze_base:
        # A branch fits only the base that it started on, and an upgrade may have replaced the bundled one since.
        initial_model = checkpoint.load_detector(str(output_directory / MODEL_FILE))
    elif recipe.task == "detect" and recipe.weights != "none":
        initial_model = checkpoint.load_detector(recipe.weights)
    definitions = class_selection.collect_definitions(train_datasets, initial_model)
    return _RunInputs(
        train_datasets=class_selection.apply_aliases(train_datasets, definitions),
        validation_datasets=class_selection.apply_aliases(validation_datasets, definitions),
        devices=devices,
        thread_count=thread_count,
        output_directory=output_directory,
        initial_model=initial_model,
        class_definitions=definitions,
        saved_recipe=saved_recipe,
    )


def _train_on_boxes(recipe: Recipe, inputs: _RunInputs) -> None:
    try:
        if recipe.task != "detect":
            _train_crossing_network(recipe, inputs)
        elif recipe.freeze_base:
            _train_branch(recipe, inputs)
        else:
            _train_detector(recipe, inputs)
    except CalledProcessError as error:
        raise UserError("The process of one device failed; see above. Repeat the command to resume.") from error


def _finalize_result(recipe: Recipe, output_directory: Path) -> Path:
    """Select the best checkpoint, or without validation the last, and apply `blend_initial` to it."""
    result_path = output_directory / MODEL_FILE
    if (output_directory / BEST_MODEL_FILE).exists():
        result_path = output_directory / BEST_MODEL_FILE
        print(f"The epoch with the best {'mIoU' if recipe.task == 'walkway' else 'AP50'} on val is in {result_path}.")
    if not recipe.blend_initial:
        return result_path
    blended_path = output_directory / BLENDED_MODEL_FILE
    checkpoint.blend_checkpoints(output_directory / INITIAL_MODEL_FILE, result_path, recipe.blend_initial, blended_path)
    print(f"The result, with {recipe.blend_initial:.0%} of the initial weights, is {blended_path}.")
    return blended_path


def _should_train_branch(inputs: _RunInputs) -> bool:
    if inputs.saved_recipe:
        return inputs.saved_recipe.freeze_base
    model = inputs.initial_model
    # Only the device's models have a narrow head. Ultralytics' weights are a starting point, with nothing to keep.
    if model is None or not model.config.head_width:
        return False
    return bool(class_selection.select_branch_classes(inputs.train_datasets, model.config.classes))


def _resolve_schedule(recipe: Recipe, image_count: int, overrides: _Overrides) -> ScheduleConfig:
    input_size = overrides.input_size
    values = {
        "epochs": overrides.epochs,
        "batch": overrides.batch_size,
        "learning_rate": overrides.learning_rate,
        "input_size": input_size,
    }
    fields = msgspec.to_builtins(recipe.schedule) | {key: value for key, value in values.items() if value is not None}
    try:
        schedule = msgspec.convert(fields, ScheduleConfig)
    except msgspec.ValidationError as error:
        raise UserError(f"A training option is invalid: {error}. Correct it.") from error
    if input_size:
        schedule = replace(schedule, input_size=recipe.schedule.input_size).scale_to_input_size(input_size)
    if not schedule.steps_per_epoch:
        schedule = replace(schedule, steps_per_epoch=math.ceil(image_count / schedule.batch))
    return schedule


def _train_walkway(recipe: Recipe, run: WalkwayRun) -> None:
    completed_epochs = count_completed_epochs(run.output_directory, recipe)
    if completed_epochs >= recipe.schedule.epochs:
        return
    _begin_run(recipe, run.image_count, run.thread_count, completed_epochs)
    # The saved state fits the run's own checkpoint, whereas an upgrade may have changed the bundled architecture.
    network = (
        load_walkway_network(str(run.output_directory / MODEL_FILE))
        if completed_epochs
        else build_initial_network(recipe)
    )
    network.training_data = _merge_credits(network.training_data, recipe)
    if recipe.blend_initial and not completed_epochs:
        make_directory(run.output_directory)
        save_walkway_network(network, run.output_directory / INITIAL_MODEL_FILE)
    train_walkway_network(network, recipe, run)


def _train_crossing_network(recipe: Recipe, inputs: _RunInputs) -> None:
    completed_epochs = count_completed_epochs(inputs.output_directory, recipe)
    if completed_epochs >= recipe.schedule.epochs:
        return
    has_signal_boxes = any(dataset.count_boxes("walk", "dont_walk") for dataset in inputs.train_datasets)
    if recipe.task == "signals" and not has_signal_boxes:
        raise UserError("The data has no box of the classes 'walk' or 'dont_walk'. Check the names of its classes.")
    _prepare_run(recipe, inputs, completed_epochs)
    if recipe.weights == "none":
        network = NETWORKS[recipe.task]()
    else:
        network = checkpoint.load_crossing_network(recipe.weights, recipe.task)
    network.training_data = _merge_credits(network.training_data, recipe)
    if recipe.blend_initial and not completed_epochs:
        checkpoint.save_crossing_network(network, inputs.output_directory / INITIAL_MODEL_FILE)
    training_loop.run_training(
        network, recipe, inputs.train_datasets, inputs.validation_datasets, inputs.devices[0], inputs.output_directory
    )


def _train_branch(recipe: Recipe, inputs: _RunInputs) -> None:
    model = inputs.initial_model
    changes_base = recipe.model or recipe.loss.uses_distillation or recipe.night.pasted or recipe.schedule.prune
    if model is None or changes_base or recipe.teacher:
        raise UserError(
            "freeze_base needs starting weights, and no model table, distillation, night.pasted or schedule.prune. "
            "Remove that setting, or add --unfreeze."
        )
    boxed_classes = class_selection.list_boxed_classes(inputs.train_datasets)
    classes = class_selection.select_branch_classes(inputs.train_datasets, model.config.classes) or boxed_classes
    if not classes:
        raise UserError("The data has no boxes. Check its labels.")
    recipe = replace(recipe, model=replace(model.config, classes=classes))
    completed_epochs = count_completed_epochs(inputs.output_directory, recipe)
    if completed_epochs >= recipe.schedule.epochs:
        return
    print(f"Adding {', '.join(classes)} to {recipe.weights}, whose own weights stay frozen.", flush=True)
    if unused_classes := [name for name in boxed_classes if name in model.config.classes and name not in classes]:
        print(f"The boxes of {', '.join(unused_classes)} are not used. To train on those too, add --unfreeze.")
    _prepare_run(recipe, inputs, completed_epochs)
    _update_metadata(model, recipe, inputs, (*list_all_classes(model), *classes))
    with TemporaryDirectory() as directory:
        batches = _make_branch_batches(recipe, inputs, classes, Path(directory))
        job = _make_job(recipe, inputs, batches, teacher=None)
        run_branch_training(dataclasses.replace(job, frozen_model=model), inputs.output_directory)


def _make_branch_batches(recipe: Recipe, inputs: _RunInputs, classes: Sequence[str], directory: Path) -> BatchGenerator:
    """A dataset of close-ups shows few streets, so all other images are negatives, and so is the rendered street."""
    sources = [
        source if dataset.count_boxes(*classes) else replace(source, share=source.share * _BACKGROUND_SHARE_FACTOR)
        for source, dataset in zip(recipe.data, inputs.train_datasets, strict=True)
    ]
    rendered_share = _RENDERED_BACKGROUND_FRACTION * sum(source.share for source in sources)
    recipe = replace(recipe, data=(*sources, DataSourceConfig(str(directory), share=rendered_share, photos=True)))
    rendered_samples = []
    for index, image in enumerate(render_reference_images()):
        path = directory / f"{index}.jpg"
        path.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        rendered_samples.append(LabelledImage(path, np.empty((0, 4), np.float32), ()))
    datasets = _assign_cameras([*inputs.train_datasets, DetectionDataset((), tuple(rendered_samples))], recipe)
    return BatchGenerator(recipe, [dataclasses.replace(item, classes=tuple(classes)) for item in datasets], classes)


def _train_detector(recipe: Recipe, inputs: _RunInputs) -> None:
    initial_model = inputs.initial_model
    if initial_model and initial_model.branches:
        raise UserError(
            f"{recipe.weights} has added classes, which depend on its frozen weights. "
            "Train on people and vehicles first, from a shipped model, and add the classes to that result."
        )
    config = _resolve_model_config(recipe, inputs)
    recipe = replace(recipe, model=config)
    completed_epochs = count_completed_epochs(inputs.output_directory, recipe)
    if completed_epochs >= recipe.schedule.epochs:
        return
    train_datasets = [
        dataset.with_model_spellings(config.classes) for dataset in _assign_cameras(inputs.train_datasets, recipe)
    ]
    if not any(dataset.count_boxes(*config.classes) for dataset in train_datasets):
        raise UserError(f"The data has no box of the model's classes ({', '.join(config.classes)}). Check its labels.")
    teacher = _load_teacher(recipe.teacher or recipe.weights, config, recipe)
    _prepare_run(recipe, inputs, completed_epochs)
    model = build_detector(config)
    model.is_fine_tuned = bool(initial_model and initial_model.is_fine_tuned)
    _update_metadata(model, recipe, inputs, config.classes)
    batches = BatchGenerator(recipe, train_datasets, config.classes, _extract_cutouts(recipe, train_datasets, teacher))
    if initial_model and not completed_epochs:
        _initialize_weights(model, initial_model, batches)
    elif not completed_epochs:
        print("Starting from scratch. Starting from a checkpoint, with --weights, needs far less data.", flush=True)
    if recipe.blend_initial and not completed_epochs:
        checkpoint.save_detector(model, inputs.output_directory / INITIAL_MODEL_FILE)
    trainer.run_training(model, _make_job(recipe, inputs, batches, teacher), inputs.output_directory)


def _update_metadata(model: DetectionModel, recipe: Recipe, inputs: _RunInputs, classes: Sequence[str]) -> None:
    model.training_data = _merge_credits(inputs.initial_model.training_data if inputs.initial_model else (), recipe)
    model.input_size = recipe.schedule.input_size
    given = {definition.name: definition for definition in inputs.class_definitions if definition.name in classes}
    model.class_definitions = tuple(definition for name, definition in given.items() if not is_built_in_class(name))
    described_classes = [
        name for name in dict.fromkeys(classes) if name in given or name not in find_generic_classes(classes)
    ]
    for line in class_selection.describe_definitions(described_classes, model.class_definitions):
        print(line, flush=True)


def _make_job(
    recipe: Recipe, inputs: _RunInputs, batches: BatchGenerator, teacher: Teacher | None
) -> trainer.TrainingJob:
    validation_datasets = [
        dataset.with_model_spellings(batches.classes) for dataset in _assign_cameras(inputs.validation_datasets, recipe)
    ]
    options = {"device": ",".join(inputs.devices), "threads": inputs.thread_count}
    return trainer.TrainingJob(
        recipe=recipe,
        batches=batches,
        teacher=teacher,
        validation_datasets=[
            dataset
            for dataset in validation_datasets
            if dataset.count_boxes(*batches.classes) and dataset.samples[0].camera == recipe.camera
        ],
        devices=inputs.devices,
        thread_count=inputs.thread_count,
        arguments=msgspec.json.decode(msgspec.json.encode(recipe)) | options,
    )


def _assign_cameras(datasets: list[DetectionDataset], recipe: Recipe) -> list[DetectionDataset]:
    return [
        dataset.with_camera("visible" if source.photos else recipe.camera)
        for dataset, source in zip(datasets, recipe.data, strict=True)
    ]


def _initialize_weights(model: DetectionModel, initial_model: DetectionModel, batches: BatchGenerator) -> None:
    schedule = batches.recipe.schedule
    rng = np.random.default_rng(schedule.seed)
    max_crop_size = max(schedule.crop_sizes)

    def sample_calibration_batch(crop_size: int, key: str) -> torch.Tensor:
        crop_count = max(min(12 * schedule.batch, _MAX_CALIBRATION_PIXELS // crop_size**2), 1)
        return to_input_tensor(batches.sample_batch(crop_size, crop_count, rng)[key])

    print("Transferring the starting weights.", flush=True)
    transfer_weights(model, initial_model, sample_calibration_batch(min(max_crop_size, 320), "clean"))
    if schedule.prune:
        print("Pruning. This takes a few minutes.", flush=True)
        # Small crops contain no large objects, so the channels that detect those would appear unused.
        prune_channels(model, sample_calibration_batch(max_crop_size, "augmented"), schedule.prune)


def _extract_cutouts(recipe: Recipe, datasets: list[DetectionDataset], teacher: Teacher | None) -> list[ImageArray]:
    if not recipe.night.pasted:
        return []
    if recipe.camera == "thermal":
        thermal_datasets = [dataset for dataset, source in zip(datasets, recipe.data, strict=True) if not source.photos]
        return copy_paste.extract_thermal_cutouts(thermal_datasets)
    return copy_paste.extract_cutouts(datasets, teacher.model) if teacher else []


def _prepare_run(recipe: Recipe, inputs: _RunInputs, completed_epochs: int) -> None:
    verify_images(inputs.train_datasets + inputs.validation_datasets)
    make_directory(inputs.output_directory)
    _begin_run(recipe, inputs.image_count, inputs.thread_count, completed_epochs)


def _begin_run(recipe: Recipe, image_count: int, thread_count: int, completed_epochs: int) -> None:
    torch.manual_seed(recipe.schedule.seed)
    torch.set_num_threads(thread_count)
    schedule = recipe.schedule
    print(
        f"Training on {image_count} images for {schedule.epochs} epochs of {schedule.steps_per_epoch} steps.",
        flush=True,
    )
    if completed_epochs:
        print(f"Resuming after epoch {completed_epochs}.", flush=True)


def _merge_credits(inherited_credits: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    """Several `[[data]]` tables may name one dataset, and one credit then serves them all."""
    credited_paths = {source.path for source in recipe.data if source.credit}
    credits = (
        source.credit or _get_dataset_name(expand_path(source.path).resolve())
        for source in recipe.data
        if source.credit or source.path not in credited_paths
    )
    return tuple(dict.fromkeys((*inherited_credits, *credits)))


def _get_dataset_name(path: Path) -> str:
    return path.name if path.is_dir() else path.parent.name


def _apply_overrides(recipe: Recipe, data_paths: Sequence[str | Path], model_name: str | None) -> Recipe:
    if data_paths:
        recipe = replace(recipe, data=tuple(DataSourceConfig(str(path)) for path in data_paths))
    if not recipe.data:
        raise UserError("The recipe names no data. Add --data with your data.yaml.")
    if model_name and recipe.task == "detect":
        named_models = list_named_models()
        if model_name not in named_models:
            raise UserError(
                f"There is no architecture {model_name}. Give one like yolov8n, yolov5s-o or yolo-thermal-l, "
                "or give a checkpoint with --weights."
            )
        config, class_loss = named_models[model_name]
        recipe = replace(recipe, model=config, loss=replace(recipe.loss, classification=class_loss))
    return recipe


def _resolve_model_config(recipe: Recipe, inputs: _RunInputs) -> ModelConfig:
    initial_model = inputs.initial_model
    config: ModelConfig = recipe.model or (initial_model.config if initial_model else ModelConfig())
    if not (recipe.model and recipe.model.classes):
        saved_recipe = inputs.saved_recipe
        if saved_recipe and saved_recipe.model:
            classes = saved_recipe.model.classes
        elif config.head_width and config.classes:
            # A device model, which has a narrow head, keeps its classes: the loss of one would be a silent failure.
            classes = (*config.classes, *class_selection.find_new_classes(inputs.train_datasets, config.classes))
        else:
            classes = tuple(dict.fromkeys(name for dataset in inputs.train_datasets for name in dataset.classes))
        config = replace(config, classes=classes)
    if initial_model:
        _check_transferable(initial_model.config, config, recipe.weights)
    if recipe.schedule.prune and not (initial_model and config.is_prunable):
        raise UserError(
            "schedule.prune needs starting weights, and a ReLU YOLOv8 without attention, SPPFCSPC or the depthwise "
            "head. Set it to 0."
        )
    return config


def _check_transferable(source: ModelConfig, target: ModelConfig, weights: str) -> None:
    is_head_narrower = 0 < source.head_width < (target.head_width or math.inf)
    if source.family != target.family or is_head_narrower:
        head = f" with head_width {source.head_width}" if source.head_width else ""
        raise UserError(
            f"{weights} is a {source.family}{head}, which cannot start this {target.family}. "
            "Give --weights with a checkpoint of that model, or --weights none."
        )


def _load_teacher(weights: str, config: ModelConfig, recipe: Recipe) -> Teacher | None:
    can_extract_cutouts = recipe.loss.uses_distillation or config.camera == "thermal"
    if recipe.night.pasted and not (can_extract_cutouts and "person" in config.classes):
        raise UserError("night.pasted needs a 'person' class, and distillation or a thermal model. Set it to 0.")
    if not recipe.loss.uses_distillation:
        return None
    if weights == "none":
        raise UserError("This recipe distils, so it needs a teacher. Add --teacher, or use the paper recipe.")
    teacher = Teacher(checkpoint.load_detector(weights), config.classes, recipe.loss)
    if teacher.model.config.family != config.family or not teacher.shared_classes:
        raise UserError(f"The teacher must be a {config.family} that shares a class with the model. Give another.")
    return teacher


def _parse_devices(device: str) -> list[str]:
    devices = device.lower().replace(" ", "").split(",")
    names_gpu = any(name.isdigit() or name.startswith("cuda") for name in devices)
    if names_gpu and not torch.cuda.is_available():
        raise UserError(f"Cannot train on device '{device}': PyTorch finds no GPU on this machine. Give --device cpu.")
    try:
        if set(devices) != {"cpu"}:
            select_device(device if "cpu" not in devices else "mixed", verbose=False)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Cannot train on device '{device}'. Give cpu, a GPU's number, or several as 0,1.") from error
    return devices
