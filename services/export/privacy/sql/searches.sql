-- DuckDB macros that search one value, or one question, for identifiers. It has no parameters.
-- They are the second line: they hold back what would otherwise pass for a category or a number.

create macro month_names() as
    '(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)';
create macro a_year() as '(19|20)\d\d';
create macro a_month() as '(0?[1-9]|1[0-2])';
create macro a_day() as '(0?[1-9]|[12]\d|3[01])';
create macro day_and_month(mark) as '(' || a_month() || mark || a_day() || '|' || a_day() || mark || a_month() || ')';
create macro holds_one_of(text, forms) as regexp_matches(text, '(?i)(^|\D)(' || forms || ')(\D|$)');

create macro holds_plain_date(text) as holds_one_of(text, concat_ws('|',
    a_year() || '[-/. ]' || a_month() || '[-/. ]' || a_day(),
    day_and_month('[-/. ]') || '[-/. ]' || a_year(),
    '\b' || month_names() || '\b\.?,?[- /]?(' || a_day() || '(st|nd|rd|th)?,?[- /])?' || a_year(),
    a_day() || '[- /]?' || month_names() || '[- /]?(19|20)?\d\d'
));

-- These are dates in what people type, but the names and codes of drugs can look like them.
create macro holds_loose_date(text) as holds_one_of(text, concat_ws('|',
    day_and_month('[-/]') || '[-/]\d\d',
    a_month() || '/' || a_year(),
    '^' || a_year() || '-(0[1-9]|1[0-2])$',
    '\b' || month_names() || '\.? ' || a_day() || '(st|nd|rd|th)?\b',
    a_day() || '(st|nd|rd|th)? (of )?' || month_names() || '\b'
));

create macro holds_old_age(text) as
    regexp_matches(text, '(?i)\b(9[1-9]|1[0-2]\d)\+?[- ]?(years?|yrs?|y/?o|y)([mf]?\b|\d)')
    or regexp_matches(text, '(?i)\bage[sd]?[\W_]*((over|above|of)[\W_]+)?(9[1-9]|1[0-2]\d)(\b|_)');

-- Takes out the numbers that only look like an old age: a band from under 90, another unit, an upper bound, and a
-- survey's code for no answer. `5 - 95+` is a code with its label. It is for listed text alone, which someone has read.
create macro without_false_old_ages(text) as regexp_replace(text, concat_ws('|',
    '(?i)\b[0-8]?\d( years?| months?)?(-|–| to | and )\d+([^+\w]|$)',
    '(\d+ ?(-|–|to) ?)?\d+[ _]?((hours|hrs|days|d|weeks|wks|months|mos?|percentile)\b|%)',
    '(\bunder|less than|up to|<=?|≤) ?\d+',
    '\(9[7-9]\)'
), ' ', 'g');

create macro holds_identifier(text) as regexp_matches(text, concat_ws('|',
    '[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}',               -- a UUID
    '\b[12](\.\d+){6,}|\b2\.25\.\d{12,}',                               -- a DICOM UID
    '\b\d{3}[- .]\d\d[- .]\d{4}\b',                                     -- a Social Security number
    '\b\d{3}\)?[- .]?\d{3}[- .]\d{4}\b|\+\d[\d ().-]{8,}',              -- a telephone or fax number
    '\S@[\w-]+\.\w|(?i:https?://|\bwww\.|\w\.(com|org|net|edu|gov)\b)', -- an e-mail address or a URL
    '\b\d{1,3}(\.\d{1,3}){3}\b|([0-9a-fA-F]{1,4}::?){3,}',              -- an IP or hardware address
    '\b(Mr|Mrs|Ms|Miss|Dr)\.? [A-Z][a-z]',                            -- a name with its title
    '(?i:\b\d+ ([a-z]+ ){1,3}(street|avenue|ave|road|rd|lane|boulevard|blvd|drive)\b|\b(apt|suite|p\.?o\.? box)\.? \d)',
    '(?i:\b\d+ ([a-z]+ ){1,3}(st|ln|way|court|place|close|terrace|circle|square|trail|highway|parkway)\.?(,|$))'
));

-- A postcode or a record number. A strength such as 25000 UNT is round.
create macro holds_long_number(text) as regexp_matches(text, '\d{3}([1-9]\d|\d[1-9])|\d{8}');

-- Every word of a text, and words joined by - _ or a dot, to compare with the source's ids.
create macro a_word() as '[^\s[:punct:]]+';
create macro words_of(text) as
    [text] || regexp_extract_all(text, a_word()) || regexp_extract_all(text, a_word() || '(?:[-_.]' || a_word() || ')+');

-- An id that is no everyday word or number. A long one is compared in lower case, and a short one as it is.
create macro is_distinctive(id) as length(id) >= 5 or (regexp_matches(id, '\d') and regexp_matches(id, '[A-Za-z]'));
create macro comparable(id) as if(length(id) >= 8, lower(id), id);

-- A label is a column's name, or the words of the question that a result answers.
create macro plain_words(label) as trim(regexp_replace(lower(label), '[^a-z0-9|]+', ' ', 'g'));

create macro asks_for_age(label) as
    regexp_matches(label, '\b(patient|pt|pat|current|subject|person)?age(at\w+|in\w+|y(ea)?rs|months|weeks|days)?\b|\bhow old\b')
    and not regexp_matches(label, '\b(for|per|by|gest|gestational) age\b|\bage (adjusted|related|predicted)\b');

create macro asks_for_birth_year(label) as
    regexp_matches(label, '\b(birth ?y(ea)?r|year ?of ?birth|yob|year (were you )?born)\b');

create macro asks_for_year(label) as regexp_matches(label, '\b(year|yr)\b');

create macro asks_for_identifier(label) as regexp_matches(label,
    '\b((first|last|middle|maiden|given|family|full|patient|pt|your|contact|mother s|father s) ?name|surname|initials'
    || '|ssn|social security (number|no)|mrn|passport|licen[cs]e (number|plate)|employer name'
    || '|(phone|telephone|fax|record|account|member|policy|serial) ?(number|no|id)|(home|work|cell|mobile) ?phone'
    || '|(what|your|home|street|mailing|e ?mail|ip) address|latitude|longitude)\b'
    || '|(^|\|) ?(name|first|last|maiden|address|street|phone|telephone|fax|e ?mail|employer|lat|lon|lng) ?(\||$)'
);

-- Many patients share the answer to such a question, and it is still a person or a town.
create macro a_role() as
    '(physician|doctor|clinician|provider|nurse|surgeon|attending|gp|pcp|radiologist|pathologist|therapist|technician'
    || '|author|interpreter|next of kin|contact|guardian|caregiver|spouse|mother|father|guarantor|witness)';
create macro asks_who_or_where(label) as regexp_matches(label,
    '\b' || a_role() || '( s)? ?(name)? ?(\||$)|\bname of (your |the )?(\w+ )?' || a_role()
    || '|(ed|seen|read|taken|given|done) ?by ?(\||$)|\bsignature\b'
    || '|\bwhere\b[^|]*\b(live|born|work)\b|\b(place of (birth|residence|work)|residence|home ?town|village|neighbou?rhood)\b'
);

-- A limited data set may hold these two, and a de-identified one may not.
create macro asks_for_place(label) as
    regexp_matches(label, '\b(zip|zip ?code|zip5|post ?code|postal ?code|city|town|county|census tract|birth ?place)\b');
create macro asks_for_birthday(label) as
    regexp_matches(label, '\b(dob|dod|(birth|death) ?(date|day|month)|(date|day|month) ?of ?(birth|death))\b');

-- The unit that a label such as age_in_months gives.
create macro unit_in_label(label) as
    nullif(regexp_extract(label, '(?:\b|age|in)(months|mos|weeks|wks|days|hours|hrs|(?:month|mo|week|wk|day)$)\b', 1), '');
