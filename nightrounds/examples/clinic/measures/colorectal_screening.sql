/*---
description: Patients of 46 to 75 whose colorectal screening is up to date
periods: {quarterly: 4, rolling: true}
strata: [site, provider]
*/
select patient_id,
    screened.patient_id is not null as numerator,
    died_or_in_hospice or exempt.patient_id is not null as exclusion,
    site,
    provider
from panel(:period_start, :period_end)
left join screened_for_colorectal_cancer(:period_start, :period_end) screened using (patient_id)
left join past_colorectal_screening(:period_end) exempt using (patient_id)
where age between 46 and 75 -- so 45 or more throughout the period
