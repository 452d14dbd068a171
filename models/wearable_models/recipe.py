"""Training recipes: the TOML schema of a training run. Field names are the recipe's keys."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from msgspec import Meta
from msgspec.structs import force_setattr, replace

from wearable.config import migrate_model_name
from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.toml import ConfigSection, read_toml
from wearable.messages import CameraModality
from wearable.vision.inference.model_file import INPUT_SIZE, ModelTask
from wearable.vision.walkway.segmenter import REFERENCE_INPUT_SIZE

PositiveInt = Annotated[int, Meta(ge=1)]
Gain = Annotated[float, Meta(ge=0, le=1e6)]
Probability = Annotated[float, Meta(ge=0, le=1)]
ImageSize = Annotated[int, Meta(ge=32, le=4096)]
CropSize = Annotated[int, Meta(ge=64, le=1280, multiple_of=32)]
ModelFamily = Literal["yolov5n", "yolov5s", "yolov8n", "yolov8s", "yolov8m", "yolov8l", "yolov8x"]
ClassLoss = Literal["vfl", "qfl", "bce"]

_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_DETECTOR_SCHEDULE_KEYS = ("crop_sizes", "long_side", "input_size", "packed", "freeze_norms", "frozen_layers", "prune")


class ModelConfig(ConfigSection, frozen=True):
    """The `[model]` table, which checkpoints store too."""

    classes: tuple[str, ...] = ()
    """In a recipe, empty means the classes of the datasets."""
    family: ModelFamily = "yolov8n"
    activation: Literal["relu", "silu"] = "relu"
    head_width: Annotated[int, Meta(ge=0, le=256)] = 32
    """Hidden channels of the detection head. 0 keeps Ultralytics' widths."""
    class_head_width: Annotated[int, Meta(ge=0, le=1024)] = 0
    """Hidden channels of the class towers alone, if they differ from those that `head_width` gives."""
    camera: CameraModality = "visible"
    spd_kernel: Literal[0, 1, 2, 3] = 0
    """Kernel size of the SPD-Conv that replaces each strided convolution. 0 keeps the strided convolutions."""
    pooling: Literal["sppf", "sppfcspc"] = "sppf"
    attention: bool = False
    """Add Triplet Attention after the backbone."""
    depthwise_head: bool = False
    """Use the depthwise-separable class head of later Ultralytics models."""
    dinov2: str = ""
    """A DINOv2 model whose frozen features are added to the neck. That makes a teacher, too slow for the device."""

    def __post_init__(self) -> None:
        if self.dinov2 and (self.has_thermal_modules or not self.family.startswith("yolov8")):
            raise ValueError("dinov2 needs a yolov8 family without attention, SPPFCSPC or the depthwise head")
        if self.spd_kernel and not self.family.startswith("yolov8"):
            raise ValueError(f"spd_kernel needs a yolov8 family, not {self.family}")

    @property
    def has_thermal_modules(self) -> bool:
        return self.pooling != "sppf" or self.attention or self.depthwise_head

    @property
    def is_prunable(self) -> bool:
        has_extra_modules = self.has_thermal_modules or bool(self.dinov2)
        return self.family.startswith("yolov8") and self.activation == "relu" and not has_extra_modules


class DataSourceConfig(ConfigSection, frozen=True):
    """One `[[data]]` table."""

    path: str
    share: Annotated[float, Meta(gt=0, le=1e6)] = 1.0
    """Sampling weight relative to the other datasets."""
    darken: bool = True
    """Apply night synthesis. False marks real night images."""
    photos: bool = False
    """For a thermal model: these are visible-light photographs, to be converted to pseudo-thermal images."""
    focus: tuple[str, ...] = ()
    """Sample only images that contain one of these classes, and centre the crops on those objects. A class that the
    model lacks supplies hard negatives."""
    distil: bool = True
    """False keeps the teacher from these images, where it is worse than their labels."""
    credit: str = ""


class ScheduleConfig(ConfigSection, frozen=True):
    """The `[schedule]` table."""

    epochs: PositiveInt = 20
    steps_per_epoch: Annotated[int, Meta(ge=0)] = 100
    """0 samples as many crops per epoch as there are training images."""
    crop_sizes: Annotated[tuple[CropSize, ...], Meta(min_length=1)] = (256, 256, 320, 448)
    batch: PositiveInt = 16
    """Batch size at the smallest crop size. Larger crops use smaller batches with the same pixel count."""
    long_side: tuple[ImageSize, ImageSize] = (260, 760)
    """Images are scaled so that their longer side is in this range, and then cropped or tiled."""
    input_size: ImageSize = INPUT_SIZE
    """The longer side at which the model is validated, and by default evaluated and exported."""
    packed: Probability = 0.0
    """Probability that a crop is a mosaic of small tiles, each with one object scaled to fit it."""
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 2e-4
    norm_rate: Gain = 1.0
    """Learning-rate multiplier for batch-norm parameters and biases."""
    freeze_norms: bool = False
    """Keep the batch-norm running statistics of the initial weights."""
    frozen_layers: Annotated[int, Meta(ge=0, le=10)] = 0
    """Keep this many of the first layers unchanged. They have the largest feature maps, so steps become faster."""
    prune: Annotated[float, Meta(ge=0, le=0.8)] = 0.0
    """Fraction of the multiplications to remove by channel pruning before training."""
    decay_epochs: Annotated[int, Meta(ge=0)] = 0
    """If greater than `epochs`, the linear decay would reach zero after this many, so the run stops early."""
    halve_after: Annotated[int, Meta(ge=0)] = 0
    """Keep the learning rate constant, and halve it after this epoch. 0 decays it linearly to zero."""
    validate_every: PositiveInt = 5
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0

    def get_learning_rate_factor(self, epoch: float) -> float:
        """Return the multiplier of `learning_rate` at `epoch`, which counts from 0."""
        if self.halve_after:
            return 1.0 if epoch < self.halve_after else 0.5
        return max(1 - epoch / max(self.epochs, self.decay_epochs), 0)

    def scale_to_input_size(self, input_size: int) -> "ScheduleConfig":
        """Return a copy for another input size, with crops and images scaled in proportion."""
        factor = input_size / self.input_size
        crop_sizes = tuple(min(max(32 * round(size * factor / 32), 64), 1280) for size in self.crop_sizes)
        min_side, max_side = (min(max(round(side * factor), 32), 4096) for side in self.long_side)
        return replace(self, input_size=input_size, crop_sizes=crop_sizes, long_side=(min_side, max_side))

    def is_validation_due(self, completed_epochs: int) -> bool:
        return completed_epochs % self.validate_every == 0 or completed_epochs == self.epochs


class LossConfig(ConfigSection, frozen=True):
    """The `[loss]` table."""

    classification: ClassLoss = "vfl"
    teacher_sees: Literal["clean", "dark"] = "clean"
    """The teacher's input: the crop before or after photometric augmentation."""
    cls: Gain = 1.0
    box: Gain = 7.5
    dfl: Gain = 1.5
    distil_scores: Gain = 0.0
    distil_boxes: Gain = 0.0
    distil_features: Gain = 0.0

    @property
    def uses_distillation(self) -> bool:
        return self.distil_scores + self.distil_boxes + self.distil_features > 0


class NightConfig(ConfigSection, frozen=True):
    """The `[night]` table: the probability of each augmentation."""

    street: Probability = 0.0
    sensor: Probability = 0.0
    pasted: Probability = 0.0
    degraded: Probability = 0.0
    """For real night images: simulate a less sensitive camera."""

    def __post_init__(self) -> None:
        if self.street + self.sensor > 1:
            raise ValueError(f"street ({self.street}) and sensor ({self.sensor}) add up to more than 1")


class WalkwayConfig(ConfigSection, frozen=True):
    """The `[walkway]` table."""

    crop_size: tuple[CropSize, CropSize] = REFERENCE_INPUT_SIZE
    """Width and height."""
    context: bool = False
    """Add the context branch, if the initial weights lack it."""
    backbone_rate: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Learning-rate multiplier for the backbone."""
    frozen_layers: Annotated[int, Meta(ge=0, le=10)] = 0
    """Keep this many of the backbone's 10 layers unchanged."""
    teacher: str = ""
    """Labels what the data does not: a walkway checkpoint, or a DINOv2 model. Without one, the network keeps the
    outputs of its initial weights there."""
    teacher_epochs: PositiveInt = 4
    """A DINOv2 teacher's decoder is first trained for this many passes over `teacher_crops` labelled crops."""
    teacher_crops: PositiveInt = 2000
    """Their features stay in memory, at about 1 MB each."""


class Recipe(ConfigSection, frozen=True):
    version: Literal[1] = 1
    task: ModelTask = "detect"
    previous_stage: str = ""
    """A recipe that is trained first, and whose result takes the place of `weights`."""
    weights: str = "lowlight"
    """The initial checkpoint, unless --weights is given. "none" initialises randomly."""
    teacher: str = ""
    """The detector to distil from: a checkpoint, or the name of an earlier stage. Empty means the initial weights."""
    teacher_stage: str = ""
    """A recipe that is trained first, and whose result takes the place of `teacher`."""
    blend_initial: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """The result is a weighted mean of the initial and the trained weights, with this share of the initial ones."""
    freeze_base: bool = False
    """Keep the initial checkpoint unchanged, and train only a branch for the classes that the datasets add."""
    model: ModelConfig | None = None
    """None uses the architecture of the initial checkpoint and the classes of the datasets."""
    data_from: str = ""
    """A recipe whose `data` precedes this one's. `load_recipe` resolves it."""
    data: tuple[DataSourceConfig, ...] = ()
    schedule: ScheduleConfig = ScheduleConfig()
    loss: LossConfig = LossConfig()
    night: NightConfig = NightConfig()
    walkway: WalkwayConfig = WalkwayConfig()

    def __post_init__(self) -> None:
        force_setattr(self, "weights", migrate_model_name(self.weights))
        force_setattr(self, "teacher", migrate_model_name(self.teacher))
        if self.blend_initial and self.freeze_base:
            raise ValueError("blend_initial cannot be combined with freeze_base")
        if self.task != "walkway" and self.walkway != WalkwayConfig():
            raise ValueError("walkway is only for the task 'walkway'")
        if self.task != "detect" and self._has_detector_settings():
            raise ValueError(
                f"teacher, teacher_stage, freeze_base, model, loss, night, {', '.join(_DETECTOR_SCHEDULE_KEYS)} "
                "are only for the task 'detect'"
            )

    def _has_detector_settings(self) -> bool:
        schedule = self.schedule
        night = self.night
        if self.task == "walkway":  # which shares these settings
            schedule = replace(schedule, freeze_norms=False)
            night = replace(night, street=0, sensor=0)
        has_teacher = bool(self.teacher or self.teacher_stage)
        if has_teacher or self.freeze_base or self.model or self.loss != LossConfig() or night != NightConfig():
            return True
        return any(getattr(schedule, key) != getattr(ScheduleConfig(), key) for key in _DETECTOR_SCHEDULE_KEYS)

    @property
    def camera(self) -> CameraModality:
        return self.model.camera if self.model else "visible"


def list_named_models() -> dict[str, tuple[ModelConfig, ClassLoss]]:
    """Return the papers' architectures, each with its class loss, by the name that --model takes."""
    models: dict[str, tuple[ModelConfig, ClassLoss]] = {}
    for family in get_args(ModelFamily):
        original = ModelConfig(family=family, activation="silu", head_width=0)
        models[family] = replace(original, activation="relu"), "vfl"
        models[f"{family}-o"] = original, "bce"
        if family.startswith("yolov8"):
            name = f"yolo-thermal-{family[-1]}"
            variants = _list_yolo_thermal_variants(original)
            models |= {f"{name}-v{index}": variant for index, variant in enumerate(variants)}
            models[name] = variants[-1]
    return models


def _list_yolo_thermal_variants(original: ModelConfig) -> list[tuple[ModelConfig, ClassLoss]]:
    """Return the rows of the YOLO-Thermal paper's Table IV, each of which adds one change."""
    baseline = replace(original, camera="thermal", depthwise_head=True)
    with_attention = replace(baseline, attention=True)
    with_spd = replace(with_attention, spd_kernel=1)
    with_pooling = replace(with_spd, pooling="sppfcspc")
    return [(baseline, "bce"), (with_attention, "bce"), (with_spd, "bce"), (with_pooling, "bce"), (with_pooling, "qfl")]


def load_recipe(name: str) -> Recipe:
    """Load the built-in recipe called `name`, or else the TOML file at that path, with the data of its `data_from`."""
    recipe = _read_recipe(name)
    visited_names = {name}
    while source_name := recipe.data_from:
        if source_name in visited_names:
            raise UserError(f"The recipe {source_name} takes its data from itself. Correct data_from.")
        visited_names.add(source_name)
        source = _read_recipe(source_name)
        recipe = replace(recipe, data_from=source.data_from, data=(*source.data, *recipe.data))
    return recipe


def _read_recipe(name: str) -> Recipe:
    built_in_paths = {path.stem: path for path in sorted(_RECIPE_DIRECTORY.glob("*.toml"))}
    path = built_in_paths.get(name, expand_path(name))
    if not path.exists():
        raise UserError(f"There is no recipe {name}. Give a TOML file or one of: {', '.join(built_in_paths)}.")
    return read_toml(path, Recipe)
