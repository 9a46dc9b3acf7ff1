# The design, mapping.json.gz, has most of the rules. This gives the one that it describes only in prose.
description: Persons, and their deaths
order: 10
source_schema: ehr
expected_tables: [person]  # among a few patients, nobody may have died
tables:
  - from: patients
    to: person
    fields:
      ethnicity_concept_id: UsagiMap('demographics.csv', ethnicity)
