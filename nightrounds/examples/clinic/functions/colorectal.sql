-- The measure and the care gap share these, so they cannot come to differ.

-- The patients whose screening is up to date for a period.
create function screened_for_colorectal_cancer(first_day date, last_day date) returns table (patient_id text)
language sql stable parallel safe as $$
    select p.patient_id from rdm.procedures p
    where p.code in (select code from codes_in('colonoscopy'))
        and p.performed_on between first_day - interval '9 years' and last_day
    union
    select p.patient_id from rdm.procedures p
    where p.code in (select code from codes_in('sigmoidoscopy'))
        and p.performed_on between first_day - interval '4 years' and last_day
    union
    select r.patient_id from rdm.results r
    where r.code in (select code from codes_in('stool_blood_test'))
        and r.taken_on between first_day and last_day and r.value_text is not null
$$;

-- The patients whom screening no longer applies to.
create function past_colorectal_screening(day date) returns table (patient_id text)
language sql stable parallel safe as $$
    select d.patient_id from diagnosed('colorectal_cancer', '-infinity', day) d
    union
    select p.patient_id from rdm.procedures p
    where p.code in (select code from codes_in('total_colectomy')) and p.performed_on <= day
$$;
