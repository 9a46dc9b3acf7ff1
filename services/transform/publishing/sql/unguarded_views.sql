-- Which of the inner views in $1 do not call `require_given`, because an older Nightrounds published them.
select name
from unnest($1::text[]) name join pg_rewrite rule on rule.ev_class = to_regclass(name)
where not exists (
    select from pg_depend
    where (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule.oid, 'pg_proc'::regclass)
)
