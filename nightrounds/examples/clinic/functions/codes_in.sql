-- where code in (select code from codes_in('diabetes'))
create function codes_in(wanted text) returns table (code text)
language sql stable parallel safe rows 5 as $$
    select v.code from lookups.value_sets v where v.value_set = wanted
    union all
    select no_such_value_set(wanted) where not exists (select from lookups.value_sets v where v.value_set = wanted)
$$;
