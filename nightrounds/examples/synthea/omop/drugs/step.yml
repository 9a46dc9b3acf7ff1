description: Prescriptions and vaccines
order: 50
source_schema: synthea
defaults:
  drug_exposure_id: StoreSequence(event_id)  # the stem table can send rows here too
  person_id: GetCDMTableId(@person, patient)
  visit_occurrence_id: GetCDMTableId(@visit, encounter)
  drug_source_value: code
tables:
  - from: medications
    to: drug_exposure
    code_description: description
    fields:
      drug_concept_id: VocabMap('RxNorm', code)
      drug_source_concept_id: SourceConcept('RxNorm', code)
      drug_exposure_start_date: start
      drug_exposure_start_datetime: start
      drug_exposure_end_date: coalesce(stop, start)
      drug_exposure_end_datetime: stop
      verbatim_end_date: stop
      days_supply: stop::date - start::date
      drug_type_concept_id: 32838  # EHR prescription
  - from: immunizations
    to: drug_exposure
    code_description: description
    fields:
      drug_concept_id: VocabMap('CVX', code)
      drug_source_concept_id: SourceConcept('CVX', code)
      drug_exposure_start_date: date
      drug_exposure_start_datetime: date
      drug_exposure_end_date: date
      drug_type_concept_id: 32817  # EHR
