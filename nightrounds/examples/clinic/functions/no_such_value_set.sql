-- A misspelt value set must fail the task, which would otherwise find nobody.
create function no_such_value_set(wanted text) returns text
language plpgsql parallel safe as $$
begin
    raise 'lookups/value_sets.csv has no value set "%"', wanted;
end
$$;
