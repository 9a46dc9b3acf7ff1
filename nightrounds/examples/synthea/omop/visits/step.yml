description: One visit for each encounter
order: 30
source_schema: synthea
tables:
  - from: encounters
    to: visit_occurrence
    fields:
      visit_occurrence_id: StoreIndexMap(visit, StoreSequence(visit_id), id)
      person_id: GetCDMTableId(@person, patient)
      visit_concept_id: CSVMap('classes.csv', encounterclass, class, concept_id)
      visit_start_date: start
      visit_start_datetime: start
      visit_end_date: coalesce(stop, start)
      visit_end_datetime: stop
      visit_type_concept_id: 32827  # EHR encounter record
      provider_id: GetCDMTableId(@provider, provider)
      care_site_id: GetCDMTableId(@care_site, organization)
      visit_source_value: encounterclass
