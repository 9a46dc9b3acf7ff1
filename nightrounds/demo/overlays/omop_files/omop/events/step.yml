description: Clinical events, each sent to the table of its concept's domain
order: 30
source_schema: ehr
expected_tables: [measurement]
defaults:
  id: StoreSequence(event_id)
  person_id: GetCDMTableId(@person, patient)
  visit_occurrence_id: GetCDMTableId(@visit, encounter)
  type_concept_id: 32817
  source_value: code
  start_date: start
tables:
  - from: conditions
    to: stem_table
    default_table: condition_occurrence
    code_description: description
    fields:
      concept_id: VocabMap('SNOMED', code)
      end_date: stop
  - from: medications
    to: stem_table
    default_table: drug_exposure
    code_description: description
    fields:
      concept_id: VocabMap('RxNorm', code)
      end_date: coalesce(stop, start)
  - from: procedures
    to: stem_table
    default_table: procedure_occurrence
    code_description: description
    fields:
      concept_id: VocabMap('SNOMED', code)
  - from: observations
    to: stem_table
    default_table: measurement
    code_description: description
    fields:
      concept_id: VocabMap('LOINC', code)
      start_date: date
      value_as_number: case when type = 'numeric' then value end
      value_source_value: value
      unit_concept_id: VocabMap('UCUM', units)
      unit_source_value: units
