"""Social security, driving licence and passport numbers, which are not copied unless a plan asks for them.

No measure needs them, and every analyst can read the warehouse. They are known by their names, not by their values.
"""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Written all in one case, `SPOUSESSN` is one word. Not any start will do: `admssn` is an admission.
_WHOSE = (
    r"(?:pat|patient|pt|member|mbr|employee|emp|person|subscriber|guarantor|insured|(?:policy)?holder|bene|beneficiary"
    r"|client|resident|veteran|sponsor|provider|contact|spouse|mother|father|parent|guardian|child|dependent)?"
)
_NUMBER = r"(?:number|num|nbr|no|id)"
# Searched for in a name's words, with a space between them. "Social security" alone is as often an income.
_NAME = re.compile(
    rf"""
    \b{_WHOSE}(?:
        s\ ?s\ ?n (?:{_NUMBER}|last|s)?
        | (?:ss|dl)\ ?(?:number|num|nbr|no)
    )\b
    | (?:
        (?<!as)soc(?:ial)?\ ?sec(?:urity)? (?:\ ?(?:{_NUMBER}|last)|$)
        | passport {_NUMBER}?
        | (?:driv(?:er|ers|er\ s|ing)?|drvr?)\ ?lic(?:en[cs]e)? {_NUMBER}?
    )\b
    | ^(?:drivers|ss|dln)$
    """,
    re.VERBOSE,
)


def is_identity_number(name: str) -> bool:
    """Says so for `SSN`, `PatientSSN`, `ssn_last4` and `Driver's License`, but not for `issn`."""
    return bool(_NAME.search(" ".join(_WORD.findall(name.replace("#", " no "))).lower()))
