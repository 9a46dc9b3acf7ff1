select patient_id from populations.adults except select patient_id from custom.visits where started_on > :as_of - 365
