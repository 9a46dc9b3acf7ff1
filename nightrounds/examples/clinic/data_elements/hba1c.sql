/*---
description: Each day's lowest HbA1c, in percent. It is NULL if the test gave no number.
key: [patient_id, taken_on]
checks:
  - name: not a percentage
    sql: select * from this where percent not between 2 and 25
    severity: warn
*/
select patient_id, taken_on, min(value) as percent
from results
where code in (select code from codes_in('hba1c'))
group by patient_id, taken_on
