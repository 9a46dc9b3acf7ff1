# How the EHR is read, for every study of it.
connection: ehr
replica: {provider: local}
tables:
  patients: {patient_key: id, exclude: [ssn, drivers, passport, first, last, maiden, address]}
  conditions: {patient_key: patient}
  medications: {patient_key: patient}
  observations: {patient_key: patient}
  procedures: {patient_key: patient}
  imaging_studies: {patient_key: patient}
  smoking_form: {patient_key: patient, date_column: taken_on}
  mood_form: {patient_key: patient, visit_key: encounter, date_column: taken_on}
research:
  person: >
    select id as person_id, gender, race, ethnicity, birthdate as birth_date, deathdate as death_date
    from patients
  condition: >
    select patient as person_id, encounter as visit_id, code, description, start as date from conditions
  drug: >
    select patient as person_id, encounter as visit_id, code, description, start as date from medications
  measurement: >
    select patient as person_id, encounter as visit_id, code, description, date, value, units as unit
    from observations
  procedure: >
    select patient as person_id, encounter as visit_id, code, description, start as date from procedures
  imaging: >
    select patient as person_id, encounter as visit_id, id as study_id, series_uid as series_id, date,
      modality_code as modality, bodysite_description as body_site
    from imaging_studies
