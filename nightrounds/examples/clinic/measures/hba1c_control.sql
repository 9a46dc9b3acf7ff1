/*---
description: Patients of 18 to 75 with diabetes whose last HbA1c of the year was under 8%
periods: {quarterly: 4, rolling: true}
strata: [site, provider]
*/
with last_test as (
    select distinct on (patient_id) patient_id, percent
    from rdm.hba1c
    where taken_on between :period_start and :period_end
    order by patient_id, taken_on desc
)
select patient_id,
    coalesce(last_test.percent < 8, false) as numerator, -- an untested patient is not in control
    died_or_in_hospice as exclusion,
    last_test.percent as hba1c,
    site,
    provider
from panel(:period_start, :period_end)
left join last_test using (patient_id)
where age between 18 and 75
    and patient_id in (select patient_id from diagnosed('diabetes', :period_start, :period_end))
