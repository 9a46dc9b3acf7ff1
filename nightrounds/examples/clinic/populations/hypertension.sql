/*---
description: Living patients who have hypertension
*/
select patient_id
from rdm.patients
where died_on is null and patient_id in (select patient_id from diagnosed('hypertension', :as_of, :as_of))
