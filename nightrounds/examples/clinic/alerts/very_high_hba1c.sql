/*---
description: Patients with diabetes whose HbA1c was 10% or more in the last week.
recipients: [care-team@example.org]
pause: 6d
*/
select patient_id, taken_on, percent
from rdm.hba1c
join populations.diabetes using (patient_id)
where percent >= 10 and taken_on > :as_of - 7
