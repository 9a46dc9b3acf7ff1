/*---
description: Visits to urgent care, under the EHR's patient id
key: [visit_id]
*/
select v.id as visit_id,
    r.ehr_id as patient_id,
    v.seen_on,
    d.complaint,
    t.celsius >= 38.0 as fever
from urgent_care.visits v
join urgent_care.registrations r using (mrn)
left join urgent_care.diagnoses d on d.visit = v.id
left join urgent_care.vitals t on t.visit = v.id
where v.seen_on <= :as_of
