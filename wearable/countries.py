"""Map a country, as people type it, to its ISO 3166-1 alpha-2 code."""

import unicodedata

import pycountry

_ALIASES = {
    "GB": ("UK", "Britain", "Great Britain", "England", "Scotland", "Wales", "Northern Ireland"),
    "US": ("America",),
    "AE": ("UAE",),
    "CH": ("Schweiz", "Suisse"),
    "DE": ("Deutschland",),
    "ES": ("España",),
    "GR": ("EL",),
    "JP": ("日本",),
    "CN": ("中国", "PRC"),
    "KR": ("Korea", "Republic of Korea"),
    "NL": ("Holland",),
    "RU": ("Russia",),
    "TR": ("Turkey",),
    "XK": ("XK", "Kosovo"),  # In general use, though ISO 3166 has not assigned it.
}
"""Names that ISO 3166 does not list."""
_CODE_BY_ALIAS = {alias.casefold(): code for code, aliases in _ALIASES.items() for alias in aliases}


def find_country_code(name: str) -> str | None:
    """Accept a two- or three-letter code, an English name or a common alias, in any case. None if it is no country."""
    name = unicodedata.normalize("NFKC", name)  # Chinese and Japanese input methods type full-width letters.
    name = " ".join(name.replace(".", "").split()).casefold().removeprefix("the ")
    if name in _CODE_BY_ALIAS:
        return _CODE_BY_ALIAS[name]
    if name.isdecimal():  # More likely a telephone prefix than ISO's numeric code: 380 is Ukraine or Italy.
        return None
    try:
        return str(pycountry.countries.lookup(name).alpha_2)
    except LookupError:
        return None
