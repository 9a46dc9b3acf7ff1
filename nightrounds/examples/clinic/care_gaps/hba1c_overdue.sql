/*---
description: Patients with diabetes and no HbA1c in the last six months
key: [patient_id]
*/
select patient_id, max(h.taken_on) as last_tested_on
from populations.diabetes
left join rdm.hba1c h using (patient_id)
group by patient_id
having max(h.taken_on) is null or max(h.taken_on) <= :as_of - interval '6 months'
