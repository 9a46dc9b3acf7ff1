/*---
description: Patients of 45 to 75 whose colorectal screening is not up to date
key: [patient_id]
*/
select patient_id from rdm.patients where age between 45 and 75 and died_on is null
except
select patient_id from screened_for_colorectal_cancer((:as_of - interval '1 year')::date + 1, :as_of)
except
select patient_id from past_colorectal_screening(:as_of)
