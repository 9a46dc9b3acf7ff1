-- A row joins an era if it starts at most 30 days after the latest end so far.
with spans as (
    select person_id, condition_concept_id as concept, condition_start_date as first,
        greatest(condition_start_date, coalesce(condition_end_date, condition_start_date + 1)) as last
    from cdm.condition_occurrence
    where condition_concept_id <> 0
), marked as (
    select *, first - 30 > max(last) over (ordered rows between unbounded preceding and 1 preceding) as opens
    from spans
    window ordered as (partition by person_id, concept order by first, last)
), numbered as (
    select *, count(*) filter (where opens) over (partition by person_id, concept order by first, last) as era
    from marked
)
select person_id, concept, min(first), max(last), count(*)
from numbered
group by person_id, concept, era
