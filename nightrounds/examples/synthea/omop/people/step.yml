description: Persons, and their deaths
order: 20
source_schema: synthea
expected_tables: [person]  # in a small export, nobody may have died
tables:
  - from: patients
    to: person
    fields:
      person_id: StoreIndexMap(person, StoreSequence(person_id), id)
      gender_concept_id: CSVMap('gender.csv', gender, gender, concept_id)
      year_of_birth: extract(year from birthdate)
      month_of_birth: extract(month from birthdate)
      day_of_birth: extract(day from birthdate)
      birth_datetime: birthdate
      race_concept_id: CSVMap('race.csv', race, race, concept_id)
      ethnicity_concept_id: CSVMap('ethnicity.csv', ethnicity, ethnicity, concept_id)
      person_source_value: id
      gender_source_value: gender
      race_source_value: race
      ethnicity_source_value: ethnicity
  - from: patients
    to: death
    where: deathdate is not null
    fields:
      person_id: GetCDMTableId(@person, id)
      death_date: deathdate
      death_type_concept_id: 32817  # EHR
