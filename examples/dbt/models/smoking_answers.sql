select patient, status, taken_on
from {{ source('ehr', 'smoking_form') }}
