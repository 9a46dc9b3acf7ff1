-- The patients who had a condition of the value set at some time between two days.
create function diagnosed(value_set text, first_day date, last_day date) returns table (patient_id text)
language sql stable parallel safe as $$
    select d.patient_id
    from rdm.diagnoses d
    where d.code in (select code from codes_in(value_set))
        and d.started_on <= last_day
        and (d.ended_on is null or d.ended_on >= first_day)
$$;
