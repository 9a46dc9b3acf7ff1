/*---
description: Each day's lowest systolic and lowest diastolic pressure, leaving out emergencies and hospital stays
key: [patient_id, taken_on]
*/
create temp table readings as
select r.patient_id, r.taken_on, r.value, pressures.kind
from results r
join (
    select code, 'systolic' as kind from codes_in('systolic_pressure')
    union all
    select code, 'diastolic' from codes_in('diastolic_pressure')
) pressures using (code)
where r.value is not null
    and not exists (select from visits where visits.visit_id = r.visit_id and setting in ('emergency', 'inpatient'));

analyze readings;

select patient_id,
    taken_on,
    min(value) filter (where kind = 'systolic') as systolic,
    min(value) filter (where kind = 'diastolic') as diastolic
from readings
group by patient_id, taken_on
