/*---
description: One row for each visit to urgent care with a fever
key: [visit_id]
*/
select visit_id, patient_id, seen_on from custom.urgent_visits where fever
