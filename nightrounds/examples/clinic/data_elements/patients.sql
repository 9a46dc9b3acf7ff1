select id as patient_id, birthdate as born_on, extract(year from age(:as_of, birthdate))::int as age from ehr.patients
