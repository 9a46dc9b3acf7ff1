description: Conditions, procedures, measurements, observations and devices, each sent to the table of its domain
order: 40
source_schema: synthea
expected_tables: [condition_occurrence, procedure_occurrence, measurement, observation]
defaults:
  id: StoreSequence(event_id)
  person_id: GetCDMTableId(@person, patient)
  visit_occurrence_id: GetCDMTableId(@visit, encounter)
  type_concept_id: 32817  # EHR
  source_value: code
tables:
  - from: conditions
    to: stem_table
    default_table: condition_occurrence
    code_description: description
    fields:
      concept_id: VocabMap(case when system ilike '%icd%10%' then 'ICD10CM' else 'SNOMED' end, code)
      source_concept_id: SourceConcept(case when system ilike '%icd%10%' then 'ICD10CM' else 'SNOMED' end, code)
      start_date: start
      end_date: stop
  - from: procedures
    to: stem_table
    default_table: procedure_occurrence
    code_description: description
    fields:
      concept_id: VocabMap('SNOMED', code)
      source_concept_id: SourceConcept('SNOMED', code)
      start_date: coalesce(start, date)
      start_datetime: coalesce(start, date)
      end_date: coalesce(stop, start, date)
      end_datetime: stop
  - from: observations
    to: stem_table
    default_table: measurement
    code_description: description
    fields:
      concept_id: VocabMap('LOINC', code)
      source_concept_id: SourceConcept('LOINC', code)
      start_date: date
      start_datetime: date
      value_as_number: case when type = 'numeric' then value end
      value_as_string: case when type <> 'numeric' then value end
      value_source_value: value
      unit_concept_id: VocabMap('UCUM', units)
      unit_source_value: units
  - from: devices
    to: stem_table
    default_table: device_exposure
    code_description: description
    fields:
      concept_id: VocabMap('SNOMED', code)
      source_concept_id: SourceConcept('SNOMED', code)
      start_date: start
      end_date: stop
      unique_device_id: udi
  # An allergy to a drug is no exposure to it. Some versions do not say which vocabulary a code is from.
  - from: allergies
    to: observation
    any_domain: true
    code_description: description
    fields:
      observation_id: StoreSequence(event_id)
      observation_concept_id: coalesce(nullif(VocabMap('SNOMED', code), 0), VocabMap('RxNorm', code))
      observation_source_concept_id: coalesce(nullif(SourceConcept('SNOMED', code), 0), SourceConcept('RxNorm', code))
      observation_source_value: code
      observation_date: start
      observation_type_concept_id: 32817
      qualifier_source_value: "'allergy'"
