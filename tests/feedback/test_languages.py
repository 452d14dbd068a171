"""The wording rules, in every language."""

import re
import subprocess
from pathlib import Path

import polib
import pytest

import wearable
from wearable.events import BLIND_SPOT_KEYS, CUE_SPECS
from wearable.feedback.language import CARRIER_PHRASE, LANGUAGES, LIST_TEMPLATE, Language
from wearable.feedback.phrases import list_cue_fragments, list_narration_sentences, list_pack_texts

TRANSLATED_LANGUAGES = LANGUAGES[1:]
PERMISSION_PATTERNS = {
    "en": r"\b(safe\w*|clear|go|cross|free|proceed)\b",
    "de": r"\b(sicher\w*|frei\w*|los|geh\w*|überquer\w*|lauf|laufen|gefahrlos)\b",
    "es": r"\b(segur\w+|libre|despejad\w+|cru[cz]\w+|pase|pasar|adelante|vaya|siga|avance|camine)\b",
    "fr": r"\b(sûre?|sécurité|libre|dégagée?|travers\w+|allez|passez|avancez|marchez|personne)\b",
    "zh": "安全|畅通|通行|通过|走|过马路|过街|前进|可以过|请过",
    "ja": "安全|渡|進|どうぞ|大丈夫|行け|行っ|歩い|歩け|通れ",
}
HALT_PATTERNS = {
    "en": r"\b(stop|halt|wait|stay|stand)\b",
    "de": r"\b(halt|stopp?|stehen|warte\w*|bleiben sie)\b",
    "es": r"^alto\b|\b(pare|deténgase|esper\w+|quédese)\b",
    "fr": r"\b(stop|halte|arrêtez|attend\w+|patientez|restez)\b",
    "zh": "停下|站住|止步|等",
    "ja": "止ま(れ|って(?!い))|待",
}
# Words that reassure, or tell the wearer to move. No clipped phrase may start with one that the whole phrase lacks.
REASSURING_PATTERNS = {
    "en": r"walk|safe|clear|go\b|cross\b|seen|known|recognised|readable|able\b|matched|watched",
    "de": r"grün|sicher|frei|los\b|geh|scharf|lesbar|bekannt|erkannt|sichtbar|möglich",
    "es": r"verde|segur|libre|legible|conocid\w+$|visible|nivel|posible|activ",
    "fr": r"vert|sûr|libre|lisible|connu$|visible|nivelé|possible|activ",
}
URGING_PATTERNS = {
    "en": r"\b(speed|run|quick\w*|fast|now)$",
    "de": r"\b(lauf|jetzt|weiter)$",
    "es": r"\b(velocidad|corra|ahora|ya)$",
    "fr": r"\b(vitesse|cours|vite|maintenant)$",
    "zh": "(快|现在)$",
    "ja": "(今|急いで)$",
}
# Japanese negates at the end of a phrase, which a waking headset does not clip.
NEGATION_PATTERNS = {
    "en": r"\b(no|not|never|nothing|without|\w+n't)\b",
    "de": r"\b(nichts?|kein\w*|nie|ohne)\b",
    "es": r"\b(no|nada|nunca|sin|ning\w+)\b",
    "fr": r"\b(ne|n'\w+|non|rien|sans|aucune?|jamais)\b",
    "zh": "不|没|无|未|(?<!识)别|勿|非",
    "ja": "(未|非|無).",
}
WALK_PATTERNS = {"en": "walk", "de": "grün", "es": "verde", "fr": "vert(?!e)", "zh": "绿", "ja": "青"}
RED_PATTERNS = {"en": "red", "de": "rot", "es": "rojo", "fr": "rouge", "zh": "红", "ja": "赤"}
RECOGNISED_WORDS = {
    "en": "recognised",
    "de": "erkannt",
    "es": "reconocido",
    "fr": "reconnu",
    "zh": "识别",
    "ja": "認識",
}
BLIND_SPOT_WORDS = {
    "en": "poles kerbs stairs holes head view",
    "de": "pfosten bordsteine treppen löcher kopfhöhe außerhalb",
    "es": "postes bordillos escaleras hoyos cabeza fuera",
    "fr": "poteaux bordures escaliers trous tête hors",
    "zh": "柱 路沿 台阶 坑 头部 视野",
    "ja": "柱 縁石 階段 穴 頭 視野",
}
WALK_PHRASES = [CUE_SPECS[key].phrase for key in ("walk_started", "walk_already_on", "walk_started_earlier")]


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    return Language(request.param)


def find_matching_texts(language, patterns, texts):
    return {text for text in texts if re.search(patterns[language.code], language.translate(text).lower())}


def get_suffix(language, english_text):
    """Return the part of a phrase that survives if a headset clips most of it."""
    text = language.translate(english_text).lower()
    return text[-2:] if language.code == "zh" else text[-5:] if language.code == "ja" else text.split()[-1]


def test_six_languages_are_available():
    assert set(LANGUAGES) >= {"en", "de", "es", "fr", "zh", "ja"}


@pytest.mark.parametrize("code", TRANSLATED_LANGUAGES)
def test_catalogue_is_complete_and_marked_model_translated(code):
    catalogue = polib.pofile(Path(wearable.__file__).parent / "locale" / f"{code}.po")
    translated = {entry.msgid for entry in catalogue.translated_entries() if not entry.msgctxt}
    assert translated == {*list_pack_texts(), *CARRIER_PHRASE, LIST_TEMPLATE}
    assert catalogue.metadata["Last-Translator"] == "model-translated"


def test_no_phrase_grants_permission_or_orders_a_halt(language):
    assert not find_matching_texts(language, PERMISSION_PATTERNS, list_pack_texts())
    assert not find_matching_texts(language, HALT_PATTERNS, list_pack_texts())


def list_suffixes(language, english_text):
    """Return everything that remains of a phrase when a headset clips its start, also within a word."""
    text = language.translate(english_text).lower()
    return [text[start:] for start in range(1, len(text))]


def test_every_negation_in_a_cue_is_its_last_word(language):
    """A suffix that has lost the negation then holds no other word."""
    for english_text in list_cue_fragments():
        text = language.translate(english_text).lower()
        assert all(match.end() == len(text) for match in re.finditer(NEGATION_PATTERNS[language.code], text)), text


def test_negated_narration_is_followed_by_a_remedy(language):
    """The remedy survives clipping, and shows that there is a problem. Losing "no" from "no problem" is harmless."""
    sentences = set(list_narration_sentences()) - {"Checks finished. No problem was found."}
    for english_text in sentences:
        if re.search(NEGATION_PATTERNS["en"], english_text.lower()):
            last_sentence = re.split("[.。]", language.translate(english_text).lower())[-2]
            assert last_sentence != language.translate(english_text).lower()[:-1]
            assert not re.search(NEGATION_PATTERNS[language.code], last_sentence), last_sentence


@pytest.mark.parametrize("code", REASSURING_PATTERNS)
def test_clipping_within_a_word_leaves_no_reassuring_word(code):
    """Chinese and Japanese have no such prefixes other than their negations."""
    language = Language(code)
    for english_text in list_cue_fragments():
        text = language.translate(english_text).lower()
        for suffix in list_suffixes(language, english_text):
            is_within_word = text[-len(suffix) - 1].isalpha()
            assert not (is_within_word and re.match(REASSURING_PATTERNS[code], suffix)), text


def test_no_cue_ends_in_a_word_that_urges_speed(language):
    assert not find_matching_texts(language, URGING_PATTERNS, list_cue_fragments())


def test_no_suffix_of_a_warning_is_a_whole_reassuring_phrase(language):
    reassuring_phrases = {*WALK_PHRASES, CUE_SPECS["lined_up"].phrase, CUE_SPECS["running"].phrase}
    reassuring_phrases |= {spec.phrase for spec in CUE_SPECS.values() if spec.earcon == "ready"}
    reassuring_texts = {language.translate(text).lower() for text in reassuring_phrases}
    for english_text in set(list_pack_texts()) - reassuring_phrases:
        assert reassuring_texts.isdisjoint(list_suffixes(language, english_text)), english_text


def test_only_walk_readings_contain_the_walk_word(language):
    assert find_matching_texts(language, WALK_PATTERNS, list_cue_fragments()) == set(WALK_PHRASES)


def test_walk_started_has_a_unique_suffix(language):
    assert [
        text for text in list_cue_fragments() if get_suffix(language, text) == get_suffix(language, WALK_PHRASES[0])
    ] == WALK_PHRASES[:1]


def test_dont_walk_ends_in_the_lamp_colour_and_shares_no_word_with_walk(language):
    def split_words(english_text):
        text = language.translate(english_text).lower()
        return set(re.findall(r"[\u4e00-\u9fff]" if language.code in ("zh", "ja") else r"\w+", text))

    dont_walk_phrase = CUE_SPECS["dont_walk"].phrase
    assert re.search(RED_PATTERNS[language.code], get_suffix(language, dont_walk_phrase))
    assert not any(split_words(dont_walk_phrase) & split_words(walk_phrase) for walk_phrase in WALK_PHRASES)


def test_faults_and_recoveries_share_no_suffix(language):
    faults = {get_suffix(language, spec.phrase) for spec in CUE_SPECS.values() if spec.kind == "fault"}
    recoveries = {get_suffix(language, spec.phrase) for spec in CUE_SPECS.values() if spec.earcon == "ready"}
    assert not faults & recoveries


def test_cue_translations_are_unique(language):
    assert len({language.translate(text) for text in list_cue_fragments()}) == len(set(list_cue_fragments()))


def test_blind_spots_are_named_and_describe_never_claims_a_clear_path(language):
    blind_spot_text = " ".join(language.translate(CUE_SPECS[key].phrase) for key in BLIND_SPOT_KEYS).lower()
    assert all(word in blind_spot_text for word in BLIND_SPOT_WORDS[language.code].split())
    unrecognised_text = language.translate(CUE_SPECS["unrecognised"].phrase)
    assert RECOGNISED_WORDS[language.code] in unrecognised_text
    assert language.translate("ahead") not in unrecognised_text


@pytest.mark.parametrize(
    ("code", "notice", "veering"),
    [
        ("en", "Person left, four metres", "Veering left"),
        ("de", "Person links, vier Meter", "Abweichung nach links"),
        ("es", "Persona a la izquierda, cuatro metros", "Desvío a la izquierda"),
        ("fr", "Piéton à gauche, quatre mètres", "Écart à gauche"),
        ("zh", "左侧行人，四米", "正在偏向左侧"),  # noqa: RUF001
        ("ja", "左に人、4メートル", "左にずれています"),
    ],
)
def test_fragments_follow_the_word_order_of_the_language(code, notice, veering):
    language = Language(code)
    cases = {"thing": (("person", "left", "four metres"), notice), "steering": (("veering", "left"), veering)}
    for context, (fragments, expected_text) in cases.items():
        assert (
            language.format_sentence([language.translate(fragment) for fragment in fragments], context) == expected_text
        )
        offsets = [
            expected_text.lower().index(language.translate(fragment).lower())
            for fragment in language.order_fragments(fragments, context)
        ]
        assert offsets == sorted(offsets)


@pytest.mark.parametrize("code", TRANSLATED_LANGUAGES)
def test_espeak_never_falls_back_to_english(code):
    """It marks a word that it reads as English, or as "Chinese letter", with the language in brackets."""
    language = Language(code)
    voice = {"zh": "cmn-latn-pinyin"}.get(code, code)
    text = "\n\n".join(map(language.get_pronunciation, list_pack_texts()))
    result = subprocess.run(
        ["espeak-ng", "-qx", "-b1", "-v", voice], input=text.encode(), capture_output=True, check=True
    )
    assert len(result.stdout.split()) > len(list_pack_texts())
    assert not re.findall(rb".*(?:\(|\?\?).*", result.stdout)
