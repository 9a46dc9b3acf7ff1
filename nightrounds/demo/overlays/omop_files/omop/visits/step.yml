description: One visit for each encounter
order: 20
source_schema: ehr
tables:
  - from: encounters
    to: visit_occurrence
    fields:
      visit_occurrence_id: StoreIndexMap(visit, StoreSequence(visit_id), id)
      person_id: GetCDMTableId(@person, patient)
      visit_concept_id: CSVMap('classes.csv', encounterclass, class, concept_id)
      visit_start_date: start
      visit_end_date: coalesce(stop, start)
      visit_type_concept_id: 32817
      visit_source_value: encounterclass
