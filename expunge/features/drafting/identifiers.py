"""Telling, by a column's name and cells, whether it says who someone is, or holds codes and no quantity."""

import re
from collections.abc import Sequence

import numpy as np

from expunge.arrays import Floats
from expunge.features.cells import fold, number
from expunge.features.drafting.categories import coded
from expunge.features.drafting.common_names import COMMON_NAMES
from expunge.features.drafting.noisy import LEAST_SUBJECTS, Noisy
from expunge.features.drafting.owners import Mask, Owners
from expunge.features.drafting.shares import MOSTLY, each, exceeds, mostly
from expunge.features.names import words_of
from expunge.features.truths import TRUTHS

IDS = "it looks like an id or a row number"

# These match a name's `words_of`. A space in them may be missing, as in CLIENTNUM.
_PEOPLE = (
    "applicant|borrower|buyer|candidate|cardholder|citizen|client|contact|cust|customer|donor|driver|emp|"
    "employee|guest|holder|member|owner|participant|passenger|patient|person|pupil|respondent|student|"
    "subject|subscriber|user|voter"
)
_RELATIONS = "agent|author|child|doctor|father|guardian|kin|manager|mother|nurse|parent|physician|spouse"
_THINGS = (
    "account|acct|article|booking|branch|card|case|claim|dept|encounter|flight|invoice|item|loan|model|order|"
    "part|policy|product|record|ref|reference|region|route|serial|shop|site|store|ticket|transaction|ward"
)
_NUMBER = "no|nr|nbr|num|number"


def _ending(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^| )({words.replace(' ', ' ?')})$")


_PERSONAL_NAME = _ending(
    r"^(name|names|nom|nome|nombre|naam)|(first|given|middle|last|family|full|maiden|birth|nick|fore|sur|f|l|"
    rf"christian|display|legal|preferred|{_PEOPLE}|{_RELATIONS})s? names?|name (first|last|given|family)|"
    rf"name of ({_PEOPLE}|{_RELATIONS})|initials|(vor|nach|familien)name|prenom|nom de famille|apellidos?|"
    r"cognome|sobrenome|(voor|achter)naam|nazwisko|姓名|氏名|фамилия|имя"
)
_PERSONAL_ID = _ending(rf"({_PEOPLE}) (id|uid|uuid|guid|identifier)")
_CONTACT = _ending(
    r"((tele|cell|home|work)?phone|tel|telefono?|mobile|fax|contact|msisdn|ssn|nino|nhs|mrn|dni|nif|"
    r"cpf|bsn|pesel|aadhaa?r|passport|iban|imei|licen[cs]e|plate|social security|national insurance|tax id|"
    rf"national id)( ({_NUMBER}))?|(street|home|postal|mailing)?(address|addr)( line)?|"
    r"street|adresse|direccion"
)
_CODE = _ending(
    rf"({_THINGS})?(id|code|no|nr|nbr)|({_THINGS}) (num|number)|(zip|post|postal) code|zip|plz|sku|"
    r"icd|icd cm|dx|drg|cpt|naics|fips|mcc"
)
# Diagnoses, such as 250.83, are the codes that may have a fraction.
_DIAGNOSIS = _ending("icd|icd cm|dx|code")
# In these, "no" is nitrogen and oxygen.
_FORMULA = re.compile(r"(?<![a-z])no[23](?!\d)", re.IGNORECASE)
_SERIAL = re.compile(
    rf"(^| )(id|uid|{_NUMBER}|key|row)$|^(id|unnamed|row)( |$)|^index$|"
    rf"({_PEOPLE}|{_THINGS})({_NUMBER}|key| index)$"
)
_TIME = re.compile(r"time|date|epoch|stamp|(^| )(at|ts)$")

_STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|pl|close|terrace"
_FORMS = {
    "email addresses": r"([^@<>]{1,60}<)?(mailto:)?[^@\s]+@[^@\s]+\.[a-z]{2,}>?",
    "phone or identity numbers": r"\+?(?=(\D{0,2}\d){9})\(?\d{1,4}\)?([-. ]\(?\d{1,8}\)?){2,5}( ?x\d+)?",
    "network addresses": r"(\d{1,3}\.){3}\d{1,3}|([0-9a-f]{0,4}:){5,7}[0-9a-f]{1,4}",
    "bank accounts": r"[a-z]{2}\d\d( ?[a-z0-9]{4}) ?\d{4}( ?[a-z0-9]{1,4}){2,6}",
    "street addresses": (
        rf"((flat|apt\.?|unit) \w+,? )?\d+[a-z]?,? ([\w.'-]+ ){{1,3}}({_STREETS})\.?(,.*|( [\w.#-]+){{0,5}})"
    ),
}
_PATTERNS = {what: re.compile(form) for what, form in _FORMS.items()}
_LONGEST = 120
# Whole numbers of one length are serial numbers from this many digits, whatever their column is called.
_SERIAL_DIGITS = 9
_CODED = re.compile(r"[A-Za-z]{1,3}-?\d+(\.\d+)?[A-Za-z]?|\d{3,}[AC-FH-J]")


def identifier_in(name: str, cells: Sequence[str], owners: Owners, written: Mask, filled: Mask) -> str | None:
    """What the column holds, such as "people's names", if that says who someone is.

    Of the cells that are `filled`, those that are `written` are no numbers.
    """
    words, in_words = words_of(name), exceeds(written.astype(float), 0.5, owners, filled)

    def are(test: re.Pattern[str]) -> bool:
        return mostly(cells, lambda c: len(c) <= _LONGEST and bool(test.fullmatch(fold(c))), owners, filled)

    named, numbered = _PERSONAL_NAME.search(words), _PERSONAL_ID.search(words)
    # A column such as has_last_name or has_user_id answers a question.
    if (named or numbered) and not mostly(cells, lambda cell: fold(cell) in TRUTHS, owners, filled):
        if numbered:
            return "people's ids"
        if in_words:
            return "people's names"
    # And `telephone` may say whether there is one, or `mobile` how many minutes were used.
    if _CONTACT.search(words) and mostly(cells, _is_long_entry, owners, filled):
        return "contact details or identity numbers"
    if not in_words:
        return None
    found = (what for what, pattern in _PATTERNS.items() if are(pattern))
    return next(found, None) or ("people's names" if _are_common_names(cells, owners) else None)


def _is_long_entry(cell: str) -> bool:
    """Whether it could be a whole address or number, and is no short answer or measurement."""
    digits = sum(map(str.isdigit, cell))
    if (value := number(cell)) is not None:
        return digits >= 6 and value % 1 == 0
    return digits >= 5 or (digits > 0 and len(cell.split()) > 2)


def _are_common_names(cells: Sequence[str], owners: Owners) -> bool:
    """Whether many subjects have a value with a common name in it, of those whose value could be listed."""
    values, codes = coded(cells)
    noisy, holders = Noisy(owners.count), owners.holders(codes)
    shared, known = np.zeros(len(values), np.bool_), np.zeros(len(values))
    for code in np.flatnonzero(holders >= LEAST_SUBJECTS):
        shared[code], parts = holders[code] >= noisy.threshold(), words_of(values[code]).split()
        known[code] = len(parts) <= 3 and not COMMON_NAMES.isdisjoint(parts)
    # One name among other words is chance, as with a brand.
    return bool(known[shared].sum() >= 3 and known[shared].mean() >= 0.4)


def named_as_codes(name: str) -> bool:
    """Whether a name such as `item_id` or `zip` says that the column's numbers are no quantity."""
    return bool(_CODE.search(_words(name)))


def are_codes(name: str, values: Floats, owners: Owners) -> bool:
    """Whether these numbers are `named_as_codes`, and are no measurements, as those of `pipe ID` are."""
    if not named_as_codes(name):
        return False
    fractions = (values % 1 != 0).astype(float)
    everyone = np.ones(len(values), np.bool_)
    return bool(_DIAGNOSIS.search(_words(name))) or not exceeds(fractions, 0.5, owners, everyone)


def _words(name: str) -> str:
    return words_of(_FORMULA.sub("gas", name))


def is_code(cell: str) -> bool:
    """Whether a cell has the form of V57 or 85123A, which is no slip in a number and no unit."""
    return bool(_CODED.fullmatch(cell)) and number(cell) is None


def are_padded(cells: Sequence[str], owners: Owners) -> bool:
    """Whether these are digits of one length, some with a leading zero, as postcodes are."""
    if not any(cell.startswith("0") and cell.isdigit() for cell in set(cells)):
        return False
    noisy, lengths = Noisy(owners.count), each(cells, lambda cell: len(cell) * cell.isdigit())
    padded = (lengths > 1) & (each(cells, lambda cell: cell.startswith("0")) > 0)
    return any(
        not noisy.any(owners.having(lengths != length))
        and noisy.any(owners.having(padded & (lengths == length)))
        for length in np.unique(lengths[padded])
    )


def are_serial(name: str, values: Floats, owners: Owners) -> bool:
    """Whether subjects do not share these whole numbers, and their name, length or count says why."""
    noisy, (distinct, codes) = Noisy(owners.count), np.unique(values, return_inverse=True)
    # Of those who share a value, all but one are counted, so that a subject who leaves takes only one away.
    first = np.full(len(distinct), owners.count)
    np.minimum.at(first, codes, owners.numbers)
    if noisy.any(owners.having(values % 1 != 0)):
        return False
    repeats, words = owners.having(owners.numbers != first[codes]), _words(name)
    if _SERIAL.search(words) or named_as_codes(name) or _are_long(words, values, owners):
        # Some people are entered twice.
        return not noisy.any(repeats - owners.count / 20)
    # From 2⁵³, adding 1 changes nothing.
    followed = (np.isin(values + 1, distinct) & (values + 1 > values)).astype(float)
    many = owners.count >= noisy.threshold(2 * LEAST_SUBJECTS)
    return many and not noisy.any(repeats) and noisy.about(owners.total(followed - MOSTLY)) > 0


def _are_long(words: str, values: Floats, owners: Owners) -> bool:
    """Whether nearly all have one great length, and are not seconds or milliseconds since 1970."""
    digits, noisy = np.floor(np.log10(np.maximum(values, 1))) + 1, Noisy(owners.count)
    timed: Mask = np.isin(digits, (10, 13)) & (values < 2 * 10 ** (digits - 1))
    return not _TIME.search(words) and any(
        not noisy.any(owners.having((digits != length) | timed))
        for length in np.unique(digits[digits >= _SERIAL_DIGITS])
    )
