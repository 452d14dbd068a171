"""Synthesise the names of added classes. The model stores the audio, so it is deployed and rolled back with it."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from wearable.class_definitions import ClassDefinition, complete_definitions
from wearable.errors import UserError
from wearable.feedback.phrases import list_cue_fragments
from wearable.feedback.samples import encode_wav
from wearable.feedback.synthesis.fragments import Synthesizer, trim_and_normalize
from wearable.feedback.synthesis.system_voice import SystemVoice
from wearable.io.files import expand_path
from wearable.object_classes import GROUP_TEMPLATES
from wearable_models.data.class_info import find_generic_classes

log = logging.getLogger("wearable.export")


def add_spoken_names(
    classes: Sequence[str], definitions: Sequence[ClassDefinition], voice: str | None
) -> tuple[ClassDefinition, ...]:
    """Return a definition for each of `classes` that is not built in, with audio if the voice packs lack its name.

    `voice` is the name of a system voice or the path of a Piper voice. None is the system's English voice.
    """
    unnamed_classes = find_generic_classes(classes) - {definition.name for definition in definitions}
    completed = [
        ClassDefinition(name=definition.name) if definition.name in unnamed_classes else definition
        for definition in complete_definitions(classes, definitions)
    ]
    missing_names = {definition.spoken_name for definition in completed if definition.spoken_name}
    missing_names -= set(list_cue_fragments())
    try:
        wavs = _synthesize_names(sorted(missing_names), voice) if missing_names else {}
    except UserError as error:
        if voice:
            raise
        log.warning("%s Until then, this model's added classes are spoken by the noun of their group.", error)
        wavs = {}
    completed = [replace(item, speech_wav=wavs.get(item.spoken_name or "", b"")) for item in completed]
    for definition in completed:
        if definition.name not in unnamed_classes:
            has_audio = definition.spoken_name and (
                definition.speech_wav or definition.spoken_name not in missing_names
            )
            noun = definition.spoken_name if has_audio else GROUP_TEMPLATES[definition.group].spoken_name
            print(f"Class {definition.name} will be spoken as '{noun}'.")
    return tuple(completed)


def _synthesize_names(names: Sequence[str], voice: str | None) -> dict[str, bytes]:
    synthesizer: Synthesizer
    if voice and voice.endswith(".onnx"):
        from wearable.feedback.synthesis.piper_voice import PiperVoice  # needs the piper extra

        synthesizer = PiperVoice(expand_path(voice))
    else:
        synthesizer = SystemVoice(None, voice)
    sample_rate = synthesizer.sample_rate
    return {
        name: encode_wav(trim_and_normalize(synthesizer.synthesize(name, 1.0), sample_rate), sample_rate)
        for name in names
    }
