-- Exposures that overlap make a run, and runs at most 30 days apart make an era.
-- So the days between an era's runs are the days by which each exposure starts after the latest end so far.
with spans as (
    select person_id, ingredient.concept_id as concept, drug_exposure_start_date as first,
        greatest(
            drug_exposure_start_date,
            coalesce(drug_exposure_end_date, drug_exposure_start_date + greatest(days_supply, 1))
        ) as last
    from cdm.drug_exposure
    join vocab.concept_ancestor on descendant_concept_id = drug_concept_id
    join vocab.concept as ingredient on ingredient.concept_id = ancestor_concept_id
    where ingredient.concept_class_id = 'Ingredient'
        and ingredient.vocabulary_id in ('RxNorm', 'RxNorm Extension')
        and drug_concept_id <> 0 and coalesce(days_supply, 0) >= 0
), marked as (
    select *, first - max(last) over (ordered rows between unbounded preceding and 1 preceding) as gap
    from spans
    window ordered as (partition by person_id, concept order by first, last)
), numbered as (
    select *, count(*) filter (where gap > 30) over (partition by person_id, concept order by first, last) as era
    from marked
)
select person_id, concept, min(first), max(last), count(*), coalesce(sum(gap) filter (where gap between 1 and 30), 0)
from numbered
group by person_id, concept, era
