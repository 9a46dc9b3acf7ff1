select id as visit_id, patient as patient_id, start::date as started_on from ehr.encounters where start::date <= :as_of
