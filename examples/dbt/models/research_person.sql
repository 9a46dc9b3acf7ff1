select id as person_id, gender, birthdate as birth_date, deathdate as death_date
from {{ source('ehr', 'patients') }}
