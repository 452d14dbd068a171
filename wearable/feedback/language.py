"""Translations, from the gettext catalogues in wearable/locale."""

import gettext
import io
from collections.abc import Sequence
from pathlib import Path

_LOCALE_DIRECTORY = Path(__file__).parents[1] / "locale"
LANGUAGES = ("en", *sorted(path.stem for path in _LOCALE_DIRECTORY.glob("*.po")))
POSITION_TEMPLATE = "{what} {where}"
LIST_TEMPLATE = "{first}, {second}"
"""Templates that each catalogue translates. POSITION_TEMPLATE has one translation for each context below."""
OBJECT_CONTEXT = "thing"
STEERING_CONTEXT = "steering"
"""The `msgctxt` values of the catalogues: for an object's position, and for a deviation from the crosswalk."""
CARRIER_PHRASE = ("The next word is,", "and that is all.")
"""Synthesised before and after an isolated word, which is then cut out of the sentence."""


class Language:
    """The translations, word order and pronunciations of one language."""

    def __init__(self, code: str = "en") -> None:
        """A `code` without a catalogue falls back to English."""
        self.code = code
        self._catalogue = gettext.NullTranslations()
        if code in LANGUAGES[1:]:
            import polib

            # Compiled at load time, so that no .mo file can become stale.
            compiled = polib.pofile(str(_LOCALE_DIRECTORY / f"{code}.po"), encoding="utf-8").to_binary()
            self._catalogue = gettext.GNUTranslations(io.BytesIO(compiled))

    def translate(self, english_text: str) -> str:
        return self._catalogue.gettext(english_text)

    def get_pronunciation(self, english_text: str) -> str:
        """Return the synthesiser input for a text. It differs where eSpeak NG cannot read the script, such as kanji."""
        pronunciation = self._catalogue.pgettext("reading", english_text)
        return self.translate(english_text) if pronunciation == english_text else pronunciation

    def order_fragments(self, fragments: tuple[str, ...], context: str = OBJECT_CONTEXT) -> tuple[str, ...]:
        """Reorder (object, direction, ...) fragments into this language's spoken order."""
        template = self._catalogue.pgettext(context, POSITION_TEMPLATE)
        if len(fragments) > 1 and template.index("{where}") < template.index("{what}"):
            return fragments[1], fragments[0], *fragments[2:]
        return fragments

    def format_sentence(self, texts: Sequence[str], context: str = OBJECT_CONTEXT) -> str | None:
        """Join translated (object, direction, ...) fragments into a sentence. Return None if `texts` is empty."""
        if not texts:
            return None
        sentence = texts[0]
        if len(texts) > 1:
            sentence = self._catalogue.pgettext(context, POSITION_TEMPLATE).format(what=sentence, where=texts[1])
        for text in texts[2:]:
            sentence = self.translate(LIST_TEMPLATE).format(first=sentence, second=text)
        return sentence[0].upper() + sentence[1:]


ENGLISH = Language()
