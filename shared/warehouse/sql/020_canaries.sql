-- Frozen subsamples, their baselines and findings, and the tables that targets other than prod leave.

create schema if not exists omop_subsampling;

-- Binds the owner too, who could otherwise change a row by mistake.
create function nightrounds.refuse_change() returns trigger language plpgsql as $$
begin
    raise insufficient_privilege using message = format('%I.%I is permanent', tg_table_schema, tg_table_name);
end $$;

create table nightrounds.generations (
    subsample  text not null,
    generation integer not null,
    size       integer not null,
    checksum   text not null,
    imported   boolean not null,
    reason     text,
    created_by text not null,
    created_at timestamptz not null default now(),
    primary key (subsample, generation)
);

create trigger permanent before update or delete or truncate on nightrounds.generations
    execute function nightrounds.refuse_change();

-- A subsample as one run built it. No table that a row here names is ever tidied away.
create table nightrounds.snapshots (
    id         bigint generated always as identity primary key,
    subsample  text not null,
    generation integer not null,
    build      text not null,
    state      text not null check (state in ('proposed', 'published', 'baseline', 'retired')),
    findings   bigint[] not null default '{}',
    content    jsonb not null,
    foreign key (subsample, generation) references nightrounds.generations
);

create unique index one_baseline on nightrounds.snapshots (subsample, generation) where state = 'baseline';

create table nightrounds.findings (
    id          bigint generated always as identity primary key,
    subsample   text not null,
    generation  integer not null,
    signature   text not null,
    variance    jsonb not null,
    rows        jsonb not null,
    run         bigint not null,
    target      text not null,
    holds       boolean not null,
    opened_at   timestamptz not null default now(),
    accepted_by text,
    accepted_at timestamptz,
    reason      text,
    -- Accepted, and now part of the baseline. The same change would be a new finding.
    settled     boolean not null default false,
    foreign key (subsample, generation) references nightrounds.generations,
    check (num_nulls(accepted_by, accepted_at, reason) in (0, 3))
);

create unique index once_per_signature on nightrounds.findings (subsample, generation, signature)
    where not settled;

create trigger permanent before delete or truncate on nightrounds.findings
    execute function nightrounds.refuse_change();

create trigger accepted_for_good before update of accepted_by, accepted_at, reason on nightrounds.findings
    for each row when (old.accepted_at is not null) execute function nightrounds.refuse_change();

create table nightrounds.comparisons (
    build       text not null,
    subsample   text not null,
    generation  integer not null,
    run         bigint not null,
    target      text not null,
    baseline    bigint not null,
    as_of       date not null,
    tables      integer not null,
    findings    bigint[] not null,
    holding     bigint[] not null,
    compared_at timestamptz not null default now(),
    primary key (build, subsample)
);

-- Cleaning and retention drop only what is listed here.
create table nightrounds.build_tables (
    schema     text not null,
    name       text not null,
    build      text not null,
    prefix     text not null,
    -- For a view, the physical table that it needs.
    view_of    text,
    created_at timestamptz not null default now(),
    primary key (schema, name)
);
