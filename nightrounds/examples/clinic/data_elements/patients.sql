/*---
description: One row for each patient, living or not
key: [patient_id]
checks:
  - min_rows: 1
  - {accepted_values: {sex: [F, M]}, severity: warn}
  - name: died before birth
    sql: select * from this where died_on < born_on
    severity: warn
*/
select id as patient_id,
    birthdate as born_on,
    case when deathdate <= :as_of then deathdate end as died_on,
    age_on(birthdate, least(deathdate, :as_of)) as age,
    gender as sex,
    race,
    ethnicity
from ehr.patients
where birthdate <= :as_of or birthdate is null
