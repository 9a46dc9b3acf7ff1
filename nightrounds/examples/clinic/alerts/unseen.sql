/*---
recipients: [care-team@example.org]
*/
select patient_id from care_gaps.no_recent_visit
