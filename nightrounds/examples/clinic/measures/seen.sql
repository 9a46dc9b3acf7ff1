select patient_id, patient_id in (select patient_id from custom.visits where started_on between :period_start and :period_end) as numerator from rdm.patients
