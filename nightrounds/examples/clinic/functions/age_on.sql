-- In whole years.
create function age_on(born_on date, day date) returns integer
language sql immutable parallel safe
return extract(year from age(day::timestamp, born_on::timestamp))::integer;
