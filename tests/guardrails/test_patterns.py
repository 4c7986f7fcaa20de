import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell_scheduler.policies.guardrails.normal_form import NormalForm
from stepwell_scheduler.policies.guardrails.patterns import keywords, regexes
from stepwell_scheduler.policies.guardrails.pii import personal_data
from stepwell_scheduler.policies.guardrails.spans import redact

WORDS = keywords(["secret", "top plan", "caf\xe9", "密码", "c++"])
ALL_PII = personal_data(["email", "phone", "credit_card", "iban", "us_ssn", "ip", "mac_address"])


def starred(detect, text):
    return redact(text, detect(text), "*")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a SeCrEt, a secret secret", "a *, a * *"),
        ("the secretary has topsecrets", "the secretary has topsecrets"),
        ("\ufb01rst \uff53\uff45\uff43\uff52\uff45\uff54 \ufb01nal", "\ufb01rst * \ufb01nal"),
        ("a se\u200bcr\xadet!", "a *!"),
        ("a\u200bsecret", "a\u200b*"),
        ("\U0001d42c\U0001d41ecret \U0001f600", "* \U0001f600"),
        ("a cafe\u0301 here", "a * here"),
        ("top\n\xa0 plan", "*"),
        ("我的密码是secret吗", "我的*是*吗"),
        ('{"a": "one\\nsecret"}', '{"a": "one\\n*"}'),
        ('["\\ud83d\\ude00 caf\\u00e9", "\\u5bc6\\u7801"]', '["\\ud83d\\ude00 *", "*"]'),
        ("c++11, not ccc", "*11, not ccc"),
        ("\ud800 sec\ud800ret", "\ud800 *"),
    ],
)
def test_keywords_match_whole_words_however_they_are_spelt(text, expected):
    assert starred(WORDS, text) == expected


TRICKY = st.text(
    "ab \u0301\u0323\u200b\ufb01\uff21\u1100\u1161\u11a8\uff76\uff9e\u3131\u314f\u2460\xe9中\U0001d42c", max_size=12
)


@given(TRICKY)
def test_the_normal_form_is_nfkc(text):
    assert NormalForm(text).text == unicodedata.normalize("NFKC", text.replace("\u200b", ""))


@given(TRICKY, TRICKY)
def test_redaction_leaves_the_rest_of_the_original_as_it_was(before, after):
    assert starred(WORDS, f"{before} \uff53ec\u200bret {after}") == f"{before} * {after}"


def test_overlapping_matches_are_redacted_as_one():
    assert starred(regexes(["abc", "bcd", "x*"]), "é abcd é") == "é * é"


@pytest.mark.parametrize(
    ("detect", "text"),
    [
        (regexes(["(a+)+$"]), "a" * 200_000 + "!"),
        (ALL_PII, "a." * 200_000),
        (ALL_PII, "a:" * 200_000 + "z"),
        (WORDS, "a" + "\u0301\u0323" * 100_000),
    ],
    ids=["nested repeats", "an endless address", "endless colons", "combining marks"],
)
def test_text_that_would_stall_a_backtracking_search_is_passed(detect, text):
    assert list(detect(text)) == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("EMAIL", "zo\xeb.o+x@mail.example.org"),
        ("EMAIL", "ann\uff20example.com"),
        ("PHONE", "+44 20 7946 0958"),
        ("PHONE", "(415) 555-0132"),
        ("PHONE", "415-555-0132"),
        ("CREDIT_CARD", "4111 1111 1111 1111"),
        ("CREDIT_CARD", "3782 822463 10005"),
        ("CREDIT_CARD", "378282246310005"),
        ("IBAN", "GB82 WEST 1234 5698 7654 32"),
        ("US_SSN", "078-05-1120"),
        ("IP", "192.0.2.7"),
        ("IP", "2001:db8::1"),
        ("MAC_ADDRESS", "00:1A:2B:3C:4D:5E"),
    ],
)
def test_personal_data_is_replaced_by_its_kind(kind, value):
    text = f"In 2024 {value}, thanks"
    assert redact(text, ALL_PII(text)) == f"In 2024 [REDACTED_{kind}], thanks"


@pytest.mark.parametrize(
    "text",
    ["4111 1111 1111 1112", "1718000000008", "2024-05-17 12:30:45", "GB82 WEST 1234 5698 7654 33", "f :: Int", "@ann"],
)
def test_lookalikes_are_not_personal_data(text):
    assert list(ALL_PII(text)) == []
