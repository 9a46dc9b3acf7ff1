/*---
description: Patients with hypertension and no blood pressure in the last year
key: [patient_id]
*/
select patient_id, max(b.taken_on) as last_taken_on
from populations.hypertension
left join rdm.blood_pressures b using (patient_id)
group by patient_id
having max(b.taken_on) is null or max(b.taken_on) <= :as_of - interval '1 year'
