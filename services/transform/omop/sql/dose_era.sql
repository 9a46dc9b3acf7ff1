-- One ingredient at one daily dose. An era ends at a gap of more than 30 days, or where the dose changes.
with exposures as (
    select person_id, drug_concept_id, quantity, drug_exposure_start_date as first,
        greatest(
            drug_exposure_start_date,
            coalesce(drug_exposure_end_date, drug_exposure_start_date + greatest(days_supply, 1))
        ) as last,
        nullif(days_supply, 0) as days
    from cdm.drug_exposure
    where coalesce(days_supply, 0) >= 0
), doses as (
    select person_id, ingredient_concept_id as concept, first, last,
        coalesce(amount_unit_concept_id, numerator_unit_concept_id) as unit,
        trim_scale(round(
            case
                when denominator_unit_concept_id = 8505  -- per hour, as a patch gives it
                    then 24 * numerator_value / coalesce(nullif(denominator_value, 0), 1)
                else coalesce(amount_value, numerator_value) * quantity / coalesce(days, greatest(last - first, 1))
            end, 6
        )) as dose
    from exposures
    join vocab.drug_strength using (drug_concept_id)
    where invalid_reason is null
), changes as (
    select *, count(*) filter (where changed) over (partition by person_id, concept order by first, last, unit, dose) as stretch
    from (
        select *, (unit, dose) <> (lag(unit) over ordered, lag(dose) over ordered) as changed
        from doses
        where dose > 0 and unit is not null
        window ordered as (partition by person_id, concept order by first, last, unit, dose)
    ) as compared
), marked as (
    select *, first - 30 > max(last) over (ordered rows between unbounded preceding and 1 preceding) as opens
    from changes
    window ordered as (partition by person_id, concept, stretch order by first, last)
), numbered as (
    select *, count(*) filter (where opens) over (partition by person_id, concept, stretch order by first, last) as era
    from marked
)
select person_id, concept, unit, dose, min(first), max(last)
from numbered
group by person_id, concept, unit, dose, stretch, era
