-- A row for each distinct answer to each question that may not leave as it is. `rules.py` has the expressions.
-- `counted` is count_answers.sql, `text` gives a value as text, and the table `listed` has what the extract lists.
create table {verdicts} as
with counted as ({counted}),
written as (
    select counted.*, topic, is_exact_age_today, coalesce(questions.has_unit, false) as question_has_unit,
        per_year as question_per_year, trim({text}) as text
    from counted left join questions using (question)
),
with_source_id as (
    select text from (select text, unnest(words_of(text)) as word from (select distinct text from written))
    where comparable(word) in (from distinctive_ids)
),
parsed as (
    select *, number_parts(text).digits as digits, number_parts(text).suffix as suffix, number_of(digits) as number,
        number is not null and (suffix = '' or is_unit(suffix)) as is_number,
        question_has_unit or has_unit(suffix) as has_unit,
        -- `91-120 days` and `120-day-old` give their own unit.
        coalesce(units_in_a_year(regexp_replace(suffix, '^(-|to) ?\d* ?|[- ]old$', '', 'g')), question_per_year) as per_year,
        folded(text) in (from listed) as is_listed,
        folded(text) in (from standard_values) as is_standard,
        text in (from with_source_id) as holds_source_id,
        patients >= {many} as is_shared
    from written
),
weighed as (
    -- Many patients share a common surname too. In a true category a few values cover nearly everyone.
    -- Where most people give an answer of their own, one that a few share may be their household's.
    select *, count(*) over answers as distinct_answers, is_shared and (
        patients >= 0.1 * sum(patients) over answers
            and patients > least(count(*) filter (not is_shared) over answers, {largest_household})
        or count(*) filter (is_shared) over answers <= {most_categories}
            and sum(patients) filter (is_shared) over answers >= 0.8 * sum(patients) over answers
    ) as is_category
    from parsed window answers as (partition by question)
),
judged as (
    select question, value, {reason} as reason, {replacement} as replacement, {years} as years,
        {birth_year} as birth_year
    from weighed
)
from judged where reason is not null or replacement is not null or years is not null or birth_year is not null
