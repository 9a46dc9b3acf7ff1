/*---
description: Patients of 18 to 85 with hypertension whose last blood pressure of the year was under 140/90
periods: {quarterly: 4, rolling: true}
strata: [site, provider]
*/
with last_reading as (
    select distinct on (patient_id) patient_id, systolic, diastolic
    from rdm.blood_pressures
    where taken_on between :period_start and :period_end
    order by patient_id, taken_on desc
),
exempt as (
    select patient_id from diagnosed('kidney_failure', :period_start, :period_end)
    union
    select patient_id from diagnosed('pregnancy', :period_start, :period_end)
)
select patient_id,
    coalesce(systolic < 140 and diastolic < 90, false) as numerator, -- no reading is not in control
    died_or_in_hospice or exempt.patient_id is not null as exclusion,
    systolic,
    diastolic,
    site,
    provider
from panel(:period_start, :period_end)
left join last_reading using (patient_id)
left join exempt using (patient_id)
where age between 18 and 85
    -- Diagnosed by the middle of the period, so that there was time to treat it.
    and patient_id in (
        select patient_id from diagnosed('hypertension', :period_start, (:period_start + interval '6 months')::date - 1)
    )
