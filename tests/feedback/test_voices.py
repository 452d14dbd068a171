"""`wearable voice` and `wearable tutorial`, with the real eSpeak NG."""

import json
import shutil
import sys
import wave
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from builders import make_hazard

from wearable.cli import main
from wearable.config import Settings, SpeechSettings
from wearable.errors import UserError
from wearable.events import BLIND_SPOT_KEYS, CUE_SPECS
from wearable.feedback import earcons, phrases
from wearable.feedback.lessons import LESSONS
from wearable.feedback.renderer import CueRenderer
from wearable.feedback.samples import SAMPLE_RATE
from wearable.feedback.synthesis import fragments, system_voice
from wearable.feedback.voice_pack import VoicePack, write_voice_pack
from wearable.messages import Cue


@pytest.fixture(scope="module")
def japanese_pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("voice") / "ja.zip"
    assert main(["voice", "--language", "ja_JP", "--rate", "120", "--out", str(path)]) == 0
    return path


def make_renderer(pack):
    return CueRenderer(Settings(speech=SpeechSettings(voice=str(pack))))


def test_pack_has_every_text_at_the_requested_rate(japanese_pack):
    voice = VoicePack(str(japanese_pack), phrases.list_pack_texts())
    assert all(
        voice.get_spoken_text(text) != text and voice.get_duration_s((text,)) > 0.2
        for text in phrases.list_pack_texts()
    )
    assert fragments.measure_speech_rate_wpm(lambda text: voice.get_duration_s((text,))) == pytest.approx(120, rel=0.03)


def test_pack_sets_language_and_word_order(japanese_pack):
    rendered = make_renderer(japanese_pack).render_cue(Cue(0, "urgent", make_hazard(direction="left")))
    assert (rendered.to_event_record()["text"], rendered.format_caption(english=True)) == (
        "左に人",
        "urgent: Person left",
    )
    spoken = VoicePack(str(japanese_pack)).concatenate_fragments(("left", "person"))
    assert rendered.stereo[-len(spoken) :, 0] == pytest.approx(0.8 * spoken, abs=1e-6)


def test_spoken_distance_compensates_for_a_slow_voice(japanese_pack):
    assert phrases.compute_duration_factor(VoicePack("en").get_duration_s, Settings()) == 1
    cue = Cue(0, "notice", make_hazard(distance_m=8.7, closing_speed_m_s=3))
    assert CueRenderer(Settings()).render_cue(cue).english_text == "Person ahead, five metres"
    assert make_renderer(japanese_pack).render_cue(cue).english_text in (
        "Person ahead, three metres",
        "Person ahead, four metres",
    )


def test_missing_fragment_falls_back_to_english(japanese_pack, tmp_path):
    with zipfile.ZipFile(japanese_pack) as complete_pack, zipfile.ZipFile(tmp_path / "old.zip", "w") as incomplete_pack:
        manifest = json.loads(complete_pack.read("voice.json"))
        del manifest["fragments"]["battery low"]
        incomplete_pack.writestr("voice.json", json.dumps(manifest))
        for name in manifest["fragments"].values():
            incomplete_pack.writestr(name, complete_pack.read(name))
    fallback_cue, bundled_cue = (
        make_renderer(pack).render_cue(Cue(0, "battery_low")) for pack in (tmp_path / "old.zip", "en")
    )
    assert fallback_cue.text == "Battery low"
    assert np.array_equal(fallback_cue.stereo, bundled_cue.stereo)


@pytest.mark.parametrize(("language", "expected_text"), [("en", "Signal red"), ("de", "Ampel zeigt Rot")])
def test_older_pack_never_plays_its_order_to_wait(tmp_path, language, expected_text):
    order = np.full(2 * SAMPLE_RATE, 0.5)
    report = np.full(SAMPLE_RATE, 0.25)
    write_voice_pack(tmp_path / "old.zip", {"wait": order, "signal against you": report}, SAMPLE_RATE, "", language)
    assert make_renderer(tmp_path / "old.zip").render_cue(Cue(0, "dont_walk")).text == expected_text
    spoken = VoicePack(str(tmp_path / "old.zip")).concatenate_fragments(("signal red",))
    expected = report if language == "de" else VoicePack("en").concatenate_fragments(("signal red",))
    assert spoken[-len(expected) :] == pytest.approx(expected, abs=1e-3)


class FixedRateSynthesizer:
    """A synthesizer that ignores the requested speed."""

    language = "en"
    credit = ""
    sample_rate = 8000

    def synthesize(self, english_text, speed):
        return np.sin(
            np.arange(2400 * len(english_text.split()), dtype=np.float32) * 2 * np.pi * 200 / self.sample_rate
        )


@pytest.mark.parametrize("wpm", [120, 500])
def test_time_stretching_reaches_the_rate_and_keeps_the_pitch(wpm):
    clips = fragments.synthesize_fragments(FixedRateSynthesizer(), wpm)
    assert fragments.measure_speech_rate_wpm(lambda text: len(clips[text]) / 8000) == pytest.approx(wpm, rel=0.06)
    samples = clips[LESSONS[0].sentence]
    assert np.abs(np.fft.rfft(samples, 8000 * 8)).argmax() / 8 == pytest.approx(200, abs=3)


def test_synthesis_depends_only_on_its_text_and_speed():
    voice = system_voice.SystemVoice("ja", None)
    requests = [(text, speed) for text in ("person", "four metres") for speed in (0.7, 1.0, 2.0)]
    expected = {request: voice.synthesize(*request) for request in requests}
    assert all(np.array_equal(voice.synthesize(*request), expected[request]) for request in reversed(requests))
    assert len(expected["person", 0.7]) > len(expected["person", 1.0]) > len(expected["person", 2.0])


def test_text_that_resembles_an_option_is_spoken():
    assert system_voice.SystemVoice("en", None).synthesize("--help", 1).std() > 0.01


@pytest.mark.parametrize(
    ("script", "expected_words"),
    [("exit 0", ["no sound", "another voice"]), ("echo 'No data.' >&2; exit 1", ["espeak-ng failed: No data. Try"])],
)
def test_failed_synthesis_keeps_the_old_pack(run_cli, tmp_path, tmp_path_factory, monkeypatch, script, expected_words):
    executable = tmp_path_factory.mktemp("bin") / "espeak-ng"
    executable.write_text(f'#!/bin/sh\n[ "$1" = --voices ] && exec {shutil.which("espeak-ng")} --voices\n{script}\n')
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(executable.parent))
    (tmp_path / "mine.zip").write_text("old")
    assert run_cli("voice", "--out", tmp_path / "mine.zip").assert_usage_error(*expected_words)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


class FakePyttsx3Engine:
    """Has one German voice, and writes one sample per word a minute."""

    def __init__(self):
        self.properties = {"voices": [SimpleNamespace(id="Anna", languages=["de_DE"], name="Anna")]}
        self.listeners = {}
        self.texts = []
        self.getProperty = self.properties.get
        self.setProperty = self.properties.__setitem__
        self.disconnect = self.listeners.pop

    def connect(self, topic, listener):
        self.listeners[topic] = listener
        return topic

    def save_to_file(self, text, path):
        self.texts.append(text)
        with wave.open(path, "wb") as file:
            file.setparams((1, 2, system_voice.SystemVoice.sample_rate, 0, "NONE", ""))
            file.writeframes(b"\x00\x40" * self.properties["rate"])

    def runAndWait(self):
        self.listeners["finished-utterance"]()


def test_other_operating_systems_use_pyttsx3(monkeypatch):
    engine = FakePyttsx3Engine()
    monkeypatch.setitem(sys.modules, "pyttsx3", SimpleNamespace(init=lambda: engine))
    monkeypatch.setattr(system_voice, "sys", SimpleNamespace(platform="darwin"))
    samples = system_voice.SystemVoice("de", None).synthesize("signal red", 2)
    assert samples.tolist() == [0.5] * 350
    assert (engine.texts, engine.properties["voice"], engine.listeners) == (["Ampel zeigt Rot"], "Anna", {})


def test_chinese_uses_only_the_pinyin_voice(run_cli):
    assert [line.split(":")[0] for line in run_cli("voice", "--list", "--language", "zh").out.splitlines()] == [
        "sit/cmn-latn-pinyin"
    ]


@pytest.mark.parametrize(
    ("options", "expected_words"),
    [
        (["--language", "ko"], ["ko", "de, es"]),
        (["--voice", "nobody"], ["nobody", "--list"]),
        (["--voice", "gmw/de", "--language", "fr"], ["speaks de"]),
        (["--rate", 600], ["120 to 500"]),
        (["--rate", 200, "--speed", 2], ["one of them"]),
        (["--out", "missing/mine.zip"], ["Cannot write"]),
    ],
)
def test_invalid_options_are_rejected(run_cli, tmp_path, monkeypatch, options, expected_words):
    monkeypatch.chdir(tmp_path)
    assert run_cli("voice", "--out", "mine.zip", *options).assert_usage_error(*expected_words)
    assert not list(tmp_path.iterdir())


def test_missing_synthesizer_is_reported(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_cli("voice", "--out", tmp_path / "mine.zip").assert_usage_error("Install espeak-ng")


def test_bundled_voice_has_every_narration_sentence():
    voice = VoicePack("en", phrases.list_pack_texts())
    assert all(
        0.15 < voice.get_duration_s((text,)) / len(text.split()) < 0.8 for text in phrases.list_narration_sentences()
    )


def test_tutorial_covers_every_earcon_haptic_pattern_and_blind_spot():
    keys = {cue.key for lesson in LESSONS for cue in lesson.examples}
    assert {CUE_SPECS[key].earcon for key in keys} - {None} == set(earcons._EARCONS)
    assert {CUE_SPECS[key].haptic_pattern for key in keys} >= set(earcons.HAPTIC_PATTERNS)
    assert keys >= set(BLIND_SPOT_KEYS)


def test_tutorial_audio_names_each_cue_before_playing_it(run_cli, tmp_path):
    lines = run_cli("tutorial", "--audio", tmp_path / "lesson.wav").out.splitlines()
    assert lines[lines.index("urgent: Person ahead (vibration: urgent, both)") - 1].startswith("An urgent warning")
    with wave.open(str(tmp_path / "lesson.wav")) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, SAMPLE_RATE)
        assert 100 < file.getnframes() / SAMPLE_RATE < 200


def test_tutorial_uses_the_pack_language_and_responds_to_buttons(run_cli, japanese_pack, tmp_path, monkeypatch):
    presses = iter([{"describe"}, set(), set(), {"hush"}])
    monkeypatch.setattr("wearable.devices.buttons.ButtonInput.poll_presses", lambda _: next(presses, set()))
    (tmp_path / "ja.toml").write_text(f"speech.voice = '{japanese_pack}'")
    lines = run_cli("tutorial", "--mute", "--config", tmp_path / "ja.toml").out.splitlines()[1:]
    assert lines[0] == lines[1] == "これは練習です。カメラは止まっています。"
    assert not any(line.startswith("blind spots") for line in lines)
    assert lines[-1] == "練習はこれで終わりです。"


def test_encrypted_pack_is_a_user_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as pack:
        pack.writestr("voice.json", "{}")
        pack.getinfo("voice.json").flag_bits |= 1  # the encryption flag of the central directory
    with pytest.raises(UserError, match="encrypted"):
        VoicePack(str(tmp_path / "locked.zip"))
