description: Smoking, mood and chronic disease in adults
extract: ehr
cohort: {population: adults}
privacy: deidentified
imaging: true
forms:
  - name: smoking
    table: smoking_form
    merge: {into: person, key: [person_id]}
    columns: {status: text, taken_on: date}
  - name: mood
    table: mood_form
    append: true
    columns: {phq2_score: integer, taken_on: date}
recipient: university
