-- where code in (select code from codes_in('diabetes'))
create function codes_in(name text) returns table (code text)
language sql stable parallel safe as $$
    select v.code from lookups.value_sets v where v.value_set = name
$$;
