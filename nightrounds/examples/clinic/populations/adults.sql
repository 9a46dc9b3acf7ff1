select patient_id from rdm.patients where age >= 18
