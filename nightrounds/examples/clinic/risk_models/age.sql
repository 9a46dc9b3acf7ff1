select patient_id, age / 10 as score from rdm.patients
