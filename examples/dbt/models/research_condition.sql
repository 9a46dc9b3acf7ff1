select patient as person_id, encounter as visit_id, code, description, start as date
from {{ source('ehr', 'conditions') }}
