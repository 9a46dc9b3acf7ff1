"""What each kind of column lets out, as DuckDB conditions on one distinct value.

A kind's rules are tried in order, and the first that holds decides. The last always withholds, so a
value leaves only because a rule knows it. The conditions use the columns of `create_verdicts.sql`,
and the macros of `numbers.sql`, `searches.sql` and `words.sql`.
"""

from dataclasses import dataclass

from services.export.privacy.deidentifier import OLDEST
from shared.exports.kinds import ColumnDeclaration, ColumnKind
from shared.exports.reports import Withholding
from shared.sql.quoting import literal

MOST_CATEGORIES = 100
LARGEST_HOUSEHOLD = 10
# A code that has more descriptions than this has them typed by hand.
_MOST_TITLES = 3
# A greater number is no age.
_AGE_LIMIT = 150
_LEAVES = None
_Rule = tuple[str, Withholding | None]
# The three-digit ZIP areas that had 20,000 people or fewer at the census of 2000, 2010 or 2020.
_SMALL_ZIP_AREAS = "036 059 063 102 202 203 204 205 369 556 692 753 772 790 821 823 830 831 878 879 884 890 893"
_ZIP = r"\d{5}(-?\d{4})?"
_OTHER_POSTCODE = r"(?i)\d{4}( ?[a-z]{2})?|[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d"
# Kept as a number, a ZIP code has lost its leading zeros.
_PADDED_ZIP = r"if(regexp_full_match(text, '\d{3,4}'), lpad(text, 5, '0'), text)"
_IS_CLINICAL = "is_clinical(text) and not (holds_source_id or holds_loose_date(text) or holds_old_age(text))"
_IS_SOURCE_NAME = "folded(text) in (from source_names)"
# 102A may be an age in years, or a room. So it is not capped, which would put 90 in a room's place.
_MAY_BE_LABEL = r"(topic is distinct from 'age' and regexp_full_match(text, '(?i)\d+ ?[ay]'))"
_AGE_BAND = r"regexp_full_match(suffix, '\+|(-|to) ?\d{1,2}')"


@dataclass(frozen=True)
class ColumnRules:
    """The SQL that judges the values of one column. Its expressions are NULL where they have nothing to say."""

    declared: ColumnDeclaration
    hides_dates: bool
    describes_code: bool
    """True for a research table's `description`, where a drug's name may look like a date or a number."""

    @property
    def is_plain(self) -> str:
        """The values that need no judging, unless their question has a topic."""
        match self.declared.kind:
            case ColumnKind.NUMBER:
                return f"is_short_number(text) and not {self._is_coordinate}"
            case ColumnKind.RESULT:
                return "is_short_number(text) or folded(text) in (from standard_values)"
            case ColumnKind.CATEGORY:
                return "folded(text) in (from standard_values)"
            case ColumnKind.CODE:
                return "is_known_code(text) and comparable(text) not in (from distinctive_ids)"
            case ColumnKind.UNIT:
                return "is_unit(text)"
        return "false"

    @property
    def reason(self) -> str:
        cases = [f"when {condition} then {literal(why) if why else 'null'}" for condition, why in self._rules()]
        return f"(case {' '.join(cases)} end)::varchar"

    @property
    def replacement(self) -> str:
        """What leaves in a value's place: the greatest age that may be told, a whole year, or a part of a ZIP code."""
        if self.declared.kind is not ColumnKind.POSTCODE:
            # The fraction of a year of birth is the birthday.
            return f"""(case
                when {self.years} >= {OLDEST} and not {_MAY_BE_LABEL} then floor({OLDEST} * per_year)
                when is_exact_age_today and {self.years} >= 0 then floor(floor({self.years}) * per_year)
                when {self.birth_year} % 1 > 0 then floor(number)
            end)::bigint::varchar"""
        if not self.hides_dates:
            return f"case when regexp_full_match(text, '{_ZIP}') then left(text, 5) end"
        area = f"left({_PADDED_ZIP}, 3)"
        return f"if({area} in {tuple(_SMALL_ZIP_AREAS.split())}, '000', {area})"

    @property
    def years(self) -> str:
        """An age, in years."""
        if not self.hides_dates:
            return "null::double"
        is_age = "topic = 'age' or units_in_a_year(suffix) = 1"
        return f"case when {is_age} then number / per_year end"

    @property
    def birth_year(self) -> str:
        """A year that may not be earlier than the patient's capped birth."""
        if not self.hides_dates:
            return "null::double"
        return "case when topic = 'birth_year' or (topic = 'year' and number between 1880 and 2100) then number end"

    def _rules(self) -> list[_Rule]:
        may_be_old_age = f"{_MAY_BE_LABEL} and {self.years} > {OLDEST} and {self.years} < {_AGE_LIMIT}"
        in_words = self._tells_old_age("without_false_old_ages(text)")
        # A list can vouch for a room 102A. It cannot for 102y, or for an old age in words, which cannot be capped.
        listed: list[_Rule] = [
            (f"{may_be_old_age} and lower(suffix) = 'y'", Withholding.IDENTIFIER),
            (f"is_listed and {self.years} is null and {in_words}", Withholding.IDENTIFIER),
            ("is_listed", _LEAVES),
        ]
        topic: list[_Rule] = [
            ("topic = 'identifier' and folded(text) not in ('yes', 'no')", Withholding.IDENTIFYING_QUESTION)
        ]
        label: list[_Rule] = [(may_be_old_age, Withholding.IDENTIFIER)]
        otherwise: list[_Rule] = [("true", Withholding.NOT_OF_KIND)]
        match self.declared.kind:
            case ColumnKind.NUMBER:
                coordinate: list[_Rule] = [(self._is_coordinate, Withholding.COORDINATE)]
                return topic + label + coordinate + self._numbers() + otherwise
            case ColumnKind.RESULT:
                return listed + topic + label + self._numbers() + [("is_reading(text)", _LEAVES)] + self._categories()
            case ColumnKind.CATEGORY:
                return listed + topic + label + self._categories()
            case ColumnKind.UNIT:
                return [*listed, *label, (_IS_CLINICAL, _LEAVES), *self._categories()]
            case ColumnKind.CODE:
                return listed + topic + label + self._codes()
            case ColumnKind.AGE:
                is_age = f"number >= 0 and (suffix = '' or units_in_a_year(suffix) is not null or {_AGE_BAND})"
                # Capping what is no age would hide the mistake.
                return [(f"{is_age} and number / per_year < {_AGE_LIMIT}", _LEAVES), *otherwise]
            case ColumnKind.BIRTH_YEAR:
                return [(r"regexp_full_match(text, '(18|19|20)\d\d')", _LEAVES), *otherwise]
            case ColumnKind.POSTCODE if self.hides_dates:
                return [(f"regexp_full_match({_PADDED_ZIP}, '{_ZIP}')", _LEAVES), *otherwise]
            case ColumnKind.POSTCODE:
                return [(f"regexp_full_match({_PADDED_ZIP}, '{_ZIP}|{_OTHER_POSTCODE}')", _LEAVES), *otherwise]
        return otherwise

    def _tells_old_age(self, text: str) -> str:
        if not self.hides_dates:
            return "false"
        answers_age = rf"topic = 'age' and not is_number and regexp_matches({text}, '\b(9[1-9]|1[0-2]\d)\b')"
        return f"(holds_old_age({text}) or {answers_age})"

    @property
    def _is_coordinate(self) -> str:
        if self.declared.max:
            return "false"
        return r"regexp_full_match(text, '-?([1-9]\d?|1[0-7]\d)\.\d{5,}')"

    def _numbers(self) -> list[_Rule]:
        """A long whole number needs a unit, or a declared `max`, to be taken for a quantity."""
        has_leading_zero = r"regexp_matches(digits, '^0\d{4}')"
        is_date = "is_compact_date(whole_digits(number)) and not is_round(number)"
        is_small = "abs(number) < 1e4 or (is_round(number) and abs(number) < 1e9)"
        is_measured = "abs(number) < 1e8 and (has_unit or number <> trunc(number))"
        return [
            (f"is_number and (is_own or {has_leading_zero} or {is_date})", Withholding.IDENTIFIER),
            (f"is_number and ({is_small} or {is_measured} or abs(number) <= {self.declared.max or 0})", _LEAVES),
            ("is_number", Withholding.LONG_NUMBER),
            ("regexp_full_match(text, '(?i)nan|-?inf(inity)?')", _LEAVES),
        ]

    def _categories(self) -> list[_Rule]:
        found = ["holds_identifier(text)", "holds_source_id"]
        if not self.describes_code:
            found.append("holds_long_number(text)")
        if self.hides_dates:
            found += ["holds_plain_date(text)", self._tells_old_age("text")]
            found.append(r"topic = 'birth_year' and not is_number and regexp_matches(text, '\d\d')")
        if self.hides_dates and not self.describes_code:
            found.append("holds_loose_date(text)")
        if self.describes_code:
            found.append(r"regexp_matches(text, '\d{4}([1-9]\d\d|\d[1-9]\d|\d\d[1-9])')")
        is_name = "holds_proper_name(text)"
        is_title = "false"
        if self.describes_code:
            is_title = f"distinct_answers <= {_MOST_TITLES} and {_IS_CLINICAL}"
            is_name += " and not holds_clinical_word(text)"  # a title may name a brand, or a scale's authors
        # SNOMED CT's names end in a tag, as in Never smoked tobacco (finding).
        untagged = r"regexp_replace(folded(text), '( \((finding|qualifier value|body structure)\)|\.)$', '')"
        return [
            (f"is_standard or {untagged} in (from standard_values)", _LEAVES),
            (" or ".join(found), Withholding.IDENTIFIER),
            (is_title, _LEAVES),
            ("is_category and topic = 'who_or_where' and not is_clinical(text)", Withholding.IDENTIFYING_QUESTION),
            (f"is_category and ({_IS_SOURCE_NAME} or {is_name})", Withholding.IDENTIFIER),
            ("is_category", _LEAVES),
            ("true", Withholding.FREE_TEXT),
        ]

    def _codes(self) -> list[_Rule]:
        """A numeric code can equal someone's id by chance, so only its own patient's ids count against it."""
        found = "holds_identifier(text) or (holds_source_id and not is_number)"
        if self.hides_dates:
            found += " or holds_plain_date(text) or holds_old_age(text)"
        return [
            ("is_own", Withholding.IDENTIFIER),
            ("is_known_code(text) and not (holds_source_id and length(text) >= 5 and not is_number)", _LEAVES),
            (found, Withholding.IDENTIFIER),
            (f"(is_shared and not ({_IS_SOURCE_NAME} or holds_proper_name(text))) or ({_IS_CLINICAL})", _LEAVES),
            ("true", Withholding.FREE_TEXT),
        ]
