"""Personal data that has a fixed shape.

LangChain's detectors serve for network addresses. Its email pattern takes quadratic time, and its card pattern knows
only 16 digits.
"""

from collections.abc import Callable, Iterable

from langchain.agents.middleware.pii import PIIMatch, detect_ip, detect_mac_address

from stepwell._config.guardrails import PiiKind
from stepwell_scheduler.policies.guardrails.normal_form import in_both_forms
from stepwell_scheduler.policies.guardrails.patterns import Pattern
from stepwell_scheduler.policies.guardrails.spans import Detector, Span

_START = r"(?:\\[nrt]|\b)"
"""In JSON, a line break is a backslash and a letter."""
_LETTERS = r"\p{Latin}\p{Greek}\p{Cyrillic}"
_EMAIL = rf"(?:\\[nrt])?([{_LETTERS}\d._%+-]+@(?:[{_LETTERS}\d-]+\.)+[{_LETTERS}]{{2,}})"
_PHONE = r"(\+[1-9](?:[ .()-]{0,2}\d){7,14}|\(\d{3}\) ?\d{3}[ .-]\d{4})\b"
_DASHED_PHONE = rf"{_START}(\d{{3}}[.-]\d{{3}}[.-]\d{{4}})\b"
_CARD = rf"{_START}([2-6]\d{{3}}(?:\d{{9,15}}|(?:[ -]?\d{{4}}){{3}}|[ -]\d{{6}}[ -]\d{{4,5}}))\b"
_IBAN = rf"{_START}([A-Z]{{2}}\d\d(?: ?[A-Z\d]{{4}}){{2,7}}(?: ?[A-Z\d]{{1,3}})?)\b"
_SSN = rf"{_START}([0-8]\d\d-\d\d-\d{{4}})\b"


def personal_data(kinds: Iterable[PiiKind]) -> Detector:
    return in_both_forms(*(detector for kind in kinds for detector in _detectors(kind, f"REDACTED_{kind.upper()}")))


def _detectors(kind: PiiKind, label: str) -> list[Detector]:
    def shaped(source: str, accepts: Callable[[str], bool] = bool) -> Detector:
        return Pattern(source, label, group=1, accepts=accepts)

    def borrowed(detect: Callable[[str], list[PIIMatch]]) -> Detector:
        return lambda text: (Span(one["start"], one["end"], label) for one in detect(text) if one["value"] != "::")

    match kind:
        case "email":
            return [shaped(_EMAIL)]
        case "phone":
            return [shaped(_PHONE), shaped(_DASHED_PHONE)]
        case "credit_card":
            return [shaped(_CARD, _passes_luhn)]
        case "iban":
            return [shaped(_IBAN, _passes_mod_97)]
        case "us_ssn":
            return [shaped(_SSN)]
        case "ip":
            return [borrowed(detect_ip)]
        case "mac_address":
            return [borrowed(detect_mac_address)]


def _passes_luhn(number: str) -> bool:
    digits = [int(character) for character in reversed(number) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    """The match may have taken in a short word that follows, such as a currency."""
    whole = iban.replace(" ", ""), iban.rpartition(" ")[0].replace(" ", "")
    return any(int("".join(str(int(sign, 36)) for sign in one[4:] + one[:4])) % 97 == 1 for one in whole if one)
