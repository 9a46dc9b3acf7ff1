/*---
description: Each day's lowest systolic and lowest diastolic pressure, leaving out emergencies and hospital stays
key: [patient_id, taken_on]
*/
create temp table readings as
select r.patient_id, r.taken_on, r.value, v.value_set
from results r
join lookups.value_sets v on v.code = r.code and v.value_set in ('systolic_pressure', 'diastolic_pressure')
where r.value is not null
    and not exists (select from visits where visits.visit_id = r.visit_id and setting in ('emergency', 'inpatient'));

analyze readings;

select patient_id,
    taken_on,
    min(value) filter (where value_set = 'systolic_pressure') as systolic,
    min(value) filter (where value_set = 'diastolic_pressure') as diastolic
from readings
group by patient_id, taken_on
