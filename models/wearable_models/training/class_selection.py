"""Which classes of the datasets a run trains."""

from collections.abc import Sequence

from ultralytics.nn.tasks import DetectionModel

from wearable.class_definitions import ClassDefinition, complete_definitions, normalize_class_name
from wearable.diagnostics.retention import is_road_user
from wearable_models.data.class_info import collect_renames, find_generic_classes
from wearable_models.data.dataset import DetectionDataset


def collect_definitions(
    datasets: Sequence[DetectionDataset], initial_model: DetectionModel | None
) -> tuple[ClassDefinition, ...]:
    """Return the checkpoint's class definitions and then the datasets', which take precedence."""
    inherited = initial_model.class_definitions if initial_model else ()
    return (*inherited, *(definition for dataset in datasets for definition in dataset.definitions))


def apply_aliases(
    datasets: Sequence[DetectionDataset], definitions: Sequence[ClassDefinition]
) -> list[DetectionDataset]:
    """Apply the aliases of the checkpoint and of each dataset to all `datasets`."""
    return [dataset.with_renamed_classes(collect_renames(definitions)) for dataset in datasets]


def find_new_classes(datasets: Sequence[DetectionDataset], known_classes: Sequence[str]) -> tuple[str, ...]:
    """Return the classes that have boxes and are not among `known_classes`.

    A general-purpose dataset such as COCO adds only those that its `class_info` defines.
    """
    known = {normalize_class_name(name) for name in known_classes}
    new_classes: list[str] = []
    for dataset in datasets:
        excluded = known | (find_generic_classes(dataset.classes) - {item.name for item in dataset.definitions})
        new_classes += [name for name in dataset.list_boxed_classes() if name not in excluded]
    return tuple(dict.fromkeys(new_classes))


def list_boxed_classes(datasets: Sequence[DetectionDataset]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for dataset in datasets for name in dataset.list_boxed_classes()))


def select_branch_classes(datasets: Sequence[DetectionDataset], main_classes: Sequence[str]) -> tuple[str, ...]:
    """Return the classes for a branch, or none if the data is for adapting the main head to people or vehicles."""
    if new_classes := find_new_classes(datasets, main_classes):
        return new_classes
    boxed_classes = list_boxed_classes(datasets)
    # With no labels of people or vehicles, training the shared weights could only make those worse.
    return () if any(map(is_road_user, boxed_classes)) else boxed_classes


def describe_definitions(classes: Sequence[str], definitions: Sequence[ClassDefinition]) -> list[str]:
    """Return one line for each added class, which tells how guidance will treat it."""
    lines = []
    for definition in complete_definitions(classes, definitions):
        object_class = definition.to_object_class()
        if definition.group == "ground":
            ranging = "ranged from the ground plane"
        else:
            ranging = f"ranged as {object_class.height_m:g} m tall"
        lines.append(
            f"Class {definition.name}: spoken as '{object_class.spoken_name}', group {definition.group}, {ranging}."
        )
    if lines:
        lines.append("To change that, add class_info to data.yaml.")
    return lines
