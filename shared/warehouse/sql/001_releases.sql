-- The bookkeeping of builds and releases. Only the owner may read these tables.

create table nightrounds.releases (
    id           bigint generated always as identity primary key,
    build        text not null unique,
    run          bigint not null,
    as_of        date not null,
    base         bigint,
    published_at timestamptz
);

create table nightrounds.release_tables (
    release     bigint not null references nightrounds.releases on delete cascade,
    name        text not null,
    description jsonb not null,
    primary key (release, name)
);

alter table nightrounds.warehouse add release bigint references nightrounds.releases;

create table nightrounds.receipts (
    build   text not null,
    task    text not null,
    outcome jsonb not null,
    primary key (build, task)
);

-- Whole error messages and failing rows, for holders of phi.
create table nightrounds.evidence (
    build      text not null,
    task       text not null,
    label      text not null,
    content    jsonb not null,
    created_at timestamptz not null default now(),
    primary key (build, task, label)
);

-- Every published view selects from the gate first, so one lock on it stops readers between releases.
create schema nr_views;
create view nr_views.gate as select;

-- Users' SQL runs in the session that calls the functions below, and so could call them too.
-- The secret reaches them only as a bound parameter, which that SQL cannot see.
create function nightrounds.require_secret(given text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not exists (select from nightrounds.warehouse where secret = given) then
        raise insufficient_privilege;
    end if;
end $$;

-- Gives the receipt if the task is already built. Otherwise makes the schema that it may build in.
create function nightrounds.begin_build(secret text, of_build text, of_task text, scratch text) returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    receipt jsonb;
begin
    perform nightrounds.require_secret(secret);
    perform pg_advisory_xact_lock(hashtextextended(scratch, 0));
    select outcome into receipt from nightrounds.receipts where build = of_build and task = of_task;
    if receipt is null then
        execute format('create schema %I', scratch);
        execute format('grant usage, create on schema %I to %I', scratch, session_user);
    end if;
    return receipt;
end $$;

-- The physical tables, beyond those given, that this transaction has read through any view or function.
create function nightrounds.hidden_reads(given text[]) returns text
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select string_agg(substr(nspname, 17) || '.' || relname, ', ' order by nspname, relname)
        from pg_class, lateral (select nspname from pg_namespace where oid = relnamespace offset 0) its
        where pg_class.oid = any(array(select relation from pg_locks where pid = pg_backend_pid()))
            and relkind = 'r' and nspname ~ '^nr_[0-9a-f]{12}_' and nspname || '.' || relname <> all(given)
    );
end $$;

-- What would let the builder change a table, or run code as its reader, after the table is taken over.
create function nightrounds.strings_attached(target regclass) returns text
language plpgsql stable
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
    if exists (
        select from pg_class
        where oid = target and (
            relkind <> 'r' or relpersistence <> 'p' or relhastriggers or relhasrules or relhassubclass
            or relrowsecurity or (relacl is not null and relowner = to_regrole(quote_ident(session_user)))
        )
    ) or exists (select from pg_attribute where attrelid = target and attacl is not null) then
        return 'a trigger, rule, policy or grant';
    end if;
    -- Most tables use only built-in things, and have no index. The search below is slow to plan.
    if not exists (
        select from pg_depend
        where classid = 'pg_class'::regclass and objid = target and refclassid <> 'pg_namespace'::regclass
        union all
        select from pg_depend where refclassid = 'pg_class'::regclass and refobjid = target and deptype <> 'i'
    ) then
        return null;
    end if;
    return (
        with parts as (
            select 'pg_class'::regclass::oid as classid, target::oid as objid
            union
            select classid, objid from pg_depend
            where refclassid = 'pg_class'::regclass and refobjid = target and deptype in ('a', 'i')
        )
        select pg_describe_object(d.refclassid, d.refobjid, 0)
        from parts, lateral (
            select refclassid, refobjid from pg_depend
            where classid = parts.classid and objid = parts.objid and refclassid <> 'pg_namespace'::regclass
                and (refclassid, refobjid) not in (select * from parts)
            offset 0
        ) d
        where (pg_identify_object(d.refclassid, d.refobjid, 0)).schema ~ '^(nr_|pg_temp)'
            or exists (
                select from pg_shdepend s
                where s.dbid = (select oid from pg_database where datname = current_database())
                    and s.classid = d.refclassid and s.objid = d.refobjid and s.deptype = 'o'
                    and s.refobjid = to_regrole(quote_ident(session_user))
            )
        limit 1
    );
end $$;

-- Takes the tables from the builder, moves them to where they stay, and writes the receipt.
create function nightrounds.seal_build(
    secret text, of_build text, of_task text, scratch text, given text[], moves jsonb, outcome jsonb
) returns void
language plpgsql security definer
set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
    move record;
    source regclass;
    attached text;
    hidden text;
begin
    perform nightrounds.require_secret(secret);
    hidden := nightrounds.hidden_reads(given);
    if hidden is not null then
        raise sqlstate 'NR002' using message = hidden;
    end if;
    -- In order of schema, so that two tasks that create the same ones cannot deadlock.
    for move in
        select * from jsonb_to_recordset(moves) as m(relation text, schema text, name text) order by schema
    loop
        source := move.relation::regclass;
        attached := nightrounds.strings_attached(source);
        if attached is not null then
            raise sqlstate 'NR001' using message = attached;
        end if;
        if to_regnamespace(quote_ident(move.schema)) is null then
            begin
                execute format('create schema %I', move.schema);
                execute format('grant usage on schema %I to %I', move.schema, session_user);
            exception when unique_violation or duplicate_schema then
                null;
            end;
        end if;
        execute format('alter table %s owner to %I', source, current_user);
        execute format('alter table %s set schema %I', source, move.schema);
        execute format('alter table %s rename to %I', source, move.name);
        execute format('grant select on %s to %I', source, session_user);
    end loop;
    execute format('drop schema %I cascade', scratch);
    insert into nightrounds.receipts values (of_build, of_task, outcome);
end $$;
