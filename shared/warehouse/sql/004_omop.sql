-- OMOP's index maps. They only grow, and belong to no release, so a rollback leaves them as they are.

create table nightrounds.index_maps (
    map text collate "C" not null,
    key text collate "C" not null,
    id  bigint not null,
    primary key (map, key)
);

-- The highest id that each sequence has given to any index map.
create table nightrounds.sequences (
    name    text primary key,
    last_id bigint not null
);

create function nightrounds.read_index_map(secret text, of_map text) returns table (key text, id bigint)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select nightrounds.require_secret(secret);
    select key, id from nightrounds.index_maps where map = of_map;
$$;

create function nightrounds.read_index_map(secret text, of_map text, keys text[]) returns table (key text, id bigint)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select nightrounds.require_secret(secret);
    select key, id from nightrounds.index_maps where map collate "C" = of_map and key collate "C" = any(keys);
$$;

create function nightrounds.last_id(secret text, of_sequence text) returns bigint
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select nightrounds.require_secret(secret);
    select last_id from nightrounds.sequences where name = of_sequence;
$$;

-- Takes arrays, since reading a relation of the builder's would run the builder's code with the owner's rights.
create function nightrounds.remember_ids(secret text, of_map text, of_sequence text, keys text[], ids bigint[])
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select nightrounds.require_secret(secret);
    insert into nightrounds.index_maps select of_map, * from unnest(keys, ids);
    insert into nightrounds.sequences as known
    select of_sequence, max(id) from unnest(ids) id having of_sequence is not null
    on conflict (name) do update set last_id = greatest(known.last_id, excluded.last_id);
$$;

-- Runs a statement with the caller's own rights, and counts its rows. If a value in the data makes it fail,
-- it is undone and the answer is NULL.
create function nightrounds.attempt(statement text) returns bigint
language plpgsql as $$
declare
    written bigint;
begin
    execute statement;
    get diagnostics written = row_count;
    return written;
exception when data_exception or unique_violation then
    return null;
end $$;
