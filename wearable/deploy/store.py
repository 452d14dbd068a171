"""A directory of deployed models.

The active model is a plain file, SLOT.onnx, and changes only by one atomic rename of a complete, validated copy. The
archive and the history are updated around that rename, in an order that is crash-consistent.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import filelock
import msgspec
from msgspec import Meta

from wearable.deploy.selftest import BUNDLED_MODEL_NAMES, ModelSlot, infer_model_slot
from wearable.errors import UserError
from wearable.io.files import read_bytes, replace_and_sync, wrap_write_errors
from wearable.io.versioning import decode_versioned_json
from wearable.vision.inference.model_file import read_model_info, resolve_model_path

FORMAT_VERSION = 1
MAX_HISTORY_ENTRIES = 5
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
ModelValidator = Callable[[Path, ModelSlot], None]
"""Raises `UserError` if the model fails its self-test."""


class HistoryEntry(msgspec.Struct, frozen=True):
    name: str
    model: Sha256
    replaced: Sha256 | None
    """The model that a rollback restores. None selects the bundled one."""
    deployed_at: str = ""
    """The destination's local date and time. Empty in entries from before this field, like `summary`."""
    summary: str = ""


class History(msgspec.Struct, frozen=True):
    format: int = FORMAT_VERSION
    entries_by_slot: dict[ModelSlot, list[HistoryEntry]] = msgspec.field(name="switches", default_factory=dict)


class DeployedModel(msgspec.Struct, frozen=True):
    """The active model of one slot."""

    slot: ModelSlot
    path: str
    name: str | None
    """None if the file was created or modified by another program."""
    sha256: str
    history: list[HistoryEntry] = []
    """The deployments that led to this model, oldest first."""


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class ModelStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._state_directory = directory / ".deployed"
        self._temporary_path = self._state_directory / "draft"
        self._history_path = self._state_directory / "history.json"

    def list_slots(self) -> list[ModelSlot]:
        return [slot for slot in BUNDLED_MODEL_NAMES if self._get_active_path(slot).is_file()]

    def get_deployed_model(self, slot: ModelSlot) -> DeployedModel:
        active_sha256 = compute_sha256(read_bytes(self._get_active_path(slot)))
        names = {_compute_bundled_sha256(slot): f"the shipped {BUNDLED_MODEL_NAMES[slot]}"}
        names |= {entry.model: entry.name for entry in self._read_history().entries_by_slot.get(slot, [])}
        history = self._get_committed_entries(slot, active_sha256)
        return DeployedModel(
            slot=slot,
            path=str(self._get_active_path(slot)),
            name=names.get(active_sha256),
            sha256=active_sha256,
            history=history,
        )

    def install_model(self, name: str, model: bytes, sha256: str, validate: ModelValidator) -> ModelSlot:
        with self._lock_directory():
            candidate_path, slot = self._write_validated_candidate(model, sha256, validate)
            self._check_replaceable(slot)
            active_sha256 = self._archive_active_model(slot)
            entries = self._get_committed_entries(slot, active_sha256)
            is_already_active = bool(entries) and entries[-1].model == active_sha256 == sha256
            if not is_already_active:
                self._write_file(self._get_archive_path(sha256), model)
                last_sha256 = entries[-1].model if entries else None
                entries.append(
                    HistoryEntry(
                        name=name,
                        model=sha256,
                        replaced=active_sha256 if self._is_active_model_valid(slot) else last_sha256,
                        deployed_at=time.strftime("%Y-%m-%d %H:%M"),
                        summary=_summarize_model(candidate_path),
                    )
                )
                self._write_history(slot, entries)
                replace_and_sync(candidate_path, self._get_active_path(slot))
            self._write_history(slot, entries[-MAX_HISTORY_ENTRIES:])
            self._prune_archive()
        return slot

    def roll_back(self, slot: ModelSlot, validate: ModelValidator) -> None:
        """Activate the previous model, or the bundled one if there is none. Restore a corrupt file from the archive."""
        with self._lock_directory():
            self._check_replaceable(slot)
            active_sha256 = self._archive_active_model(slot)
            entries = self._get_committed_entries(slot, active_sha256)
            previous_sha256 = None
            if entries and entries[-1].model == active_sha256:
                previous_sha256 = entries.pop().replaced
            elif entries:
                previous_sha256 = entries[-1].model
            model = read_bytes(
                self._get_archive_path(previous_sha256)
                if previous_sha256
                else resolve_model_path(BUNDLED_MODEL_NAMES[slot])
            )
            if compute_sha256(model) == active_sha256:
                raise UserError(f"There is no earlier {slot} model in {self._directory}. Deploy the one that you want.")
            candidate_path, _ = self._write_validated_candidate(
                model, previous_sha256 or compute_sha256(model), validate
            )
            replace_and_sync(candidate_path, self._get_active_path(slot))
            self._write_history(slot, entries)

    def _get_committed_entries(self, slot: ModelSlot, active_sha256: str | None) -> list[HistoryEntry]:
        """Return the history up to the active model. Later entries were interrupted or rolled back."""
        entries = self._read_history().entries_by_slot.get(slot, [])
        for index, entry in reversed(list(enumerate(entries))):
            if active_sha256 == entry.model:
                return entries[: index + 1]
            if active_sha256 and active_sha256 == (entry.replaced or _compute_bundled_sha256(slot)):
                return entries[:index]
        return entries

    def _check_replaceable(self, slot: ModelSlot) -> None:
        """An invalid file is a damaged deployment only if `slot` has a history. Otherwise it is the user's own."""
        active_path = self._get_active_path(slot)
        has_history = slot in self._read_history().entries_by_slot
        if active_path.exists() and not has_history and not self._is_active_model_valid(slot):
            raise UserError(
                f"Writing {active_path} would replace a file that is not a {slot} model from wearable export. "
                "Choose another directory, or move that file first."
            )

    def _is_active_model_valid(self, slot: ModelSlot) -> bool:
        try:
            return infer_model_slot(self._get_active_path(slot)) == slot
        except UserError:
            return False

    def _write_validated_candidate(self, model: bytes, sha256: str, validate: ModelValidator) -> tuple[Path, ModelSlot]:
        candidate_path = self._state_directory / "candidate.onnx"
        self._write_file(candidate_path, model)
        if compute_sha256(candidate_path.read_bytes()) != sha256:
            raise UserError(f"The copy in {self._directory} is damaged. Check that disk, and deploy the model again.")
        slot = infer_model_slot(candidate_path)
        validate(candidate_path, slot)
        return candidate_path, slot

    def _get_active_path(self, slot: ModelSlot) -> Path:
        return self._directory / f"{slot}.onnx"

    def _get_archive_path(self, sha256: str) -> Path:
        return self._state_directory / f"{sha256}.onnx"

    def _archive_active_model(self, slot: ModelSlot) -> str | None:
        """Copy the active model to the archive, even if it was not deployed by this program. Return its SHA-256."""
        if not self._get_active_path(slot).exists():
            return None
        model = read_bytes(self._get_active_path(slot))
        self._write_file(self._get_archive_path(compute_sha256(model)), model)
        return compute_sha256(model)

    def _read_history(self) -> History:
        if not self._history_path.exists():
            return History()
        data = read_bytes(self._history_path, 1 << 20)
        try:
            return decode_versioned_json(data, History, FORMAT_VERSION, self._history_path)
        except msgspec.DecodeError as error:
            raise UserError(f"{self._history_path} is damaged. Delete it: the models in use will stay.") from error

    def _write_history(self, slot: ModelSlot, entries: list[HistoryEntry]) -> None:
        history = History(entries_by_slot=self._read_history().entries_by_slot | {slot: entries})
        self._write_file(self._history_path, msgspec.json.format(msgspec.json.encode(history)) + b"\n")

    def _prune_archive(self) -> None:
        referenced_hashes = {
            sha256
            for entries in self._read_history().entries_by_slot.values()
            for entry in entries
            for sha256 in (entry.model, entry.replaced)
        }
        for path in self._state_directory.glob("[0-9a-f]" * 64 + ".onnx"):
            if path.stem not in referenced_hashes:
                path.unlink()

    def _write_file(self, path: Path, data: bytes) -> None:
        """Write atomically through one fixed temporary path, so that repeated crashes leave at most one stray file."""
        if path.is_file() and path.read_bytes() == data:
            return
        self._temporary_path.write_bytes(data)
        replace_and_sync(self._temporary_path, path)

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Hold an exclusive lock, which the operating system releases if the process dies."""
        with wrap_write_errors(self._directory):
            self._state_directory.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(self._state_directory / "lock").acquire(blocking=False)
            except filelock.Timeout as error:
                raise UserError(f"Another deployment to {self._directory} is under way. Wait for it.") from error
            with lock:
                try:
                    yield
                finally:
                    for path in (self._temporary_path, self._state_directory / "candidate.onnx"):
                        path.unlink(missing_ok=True)


def _summarize_model(path: Path) -> str:
    info = read_model_info(path)
    parts = [info.precision.upper()]
    if info.task == "detect":
        parts += [f"size {info.input_size}", f"classes {', '.join(info.classes)}"]
    if info.training_data:
        parts.append(f"last trained on {info.training_data[-1]}")
    return "; ".join(parts)


def _compute_bundled_sha256(slot: ModelSlot) -> str:
    return compute_sha256(read_bytes(resolve_model_path(BUNDLED_MODEL_NAMES[slot])))
