sources:
  - name: ehr
    tables:
      - name: patients
      - name: conditions
      - name: smoking_form

models:
  - name: research_person
    description: One row for each patient. Ids and dates are real, because the export applies a study's privacy.
    columns:
      - name: person_id
        data_tests: [not_null, unique]
  - name: research_condition
    description: One row for each mention. The export collapses them.
  - name: smoking_answers
    description: A form's model has the columns of the form's table in the extract.
