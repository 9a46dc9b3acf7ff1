-- Moves tasks, opens or closes their attempts, and writes their events to the outbox.
-- Every task passes through here three times, so it is one statement and one round trip.
with asked as (
    select cast(:state as text) as state, clock_timestamp() as at, cast(:outcomes as jsonb) as outcomes
), moved as (
    update tasks t set
        state = asked.state,
        reason = :reason,
        message = :message,
        changed_at = asked.at,
        attempts = t.attempts + cast(asked.state = 'running' as int),
        lease_until = asked.at + cast(:lease as interval),
        started_at = coalesce(t.started_at, case asked.state when 'running' then asked.at end),
        finished_at = case when cast(:is_final as boolean) then asked.at end,
        rows = coalesce(cast(:rows as bigint), cast(asked.outcomes -> t.id ->> 'rows' as bigint)),
        cause = :cause,
        problem = cast(:problem as jsonb),
        outcome = coalesce(cast(:outcome as jsonb), asked.outcomes -> t.id)
    from asked
    where t.run = :run and t.id = any(cast(:ids as text[])) and t.state = any(cast(:old_states as text[]))
        and t.attempts = coalesce(cast(:attempts as int), t.attempts)
        and (t.lease_until < asked.at or not cast(:lease_expired as boolean))
    returning t.run, t.id, t.stage, t.state, t.reason, t.message, t.attempts, t.rows, t.depends_on, t.position
), opened as (
    insert into attempts (run, task, number, worker)
    select run, id, attempts, :worker from moved where state = 'running'
), closed as (
    update attempts a set state = moved.state, reason = moved.reason, finished_at = asked.at
    from moved, asked
    where a.run = :run and a.task = any(cast(:ids as text[])) and (a.task, a.number) = (moved.id, moved.attempts)
        and a.finished_at is null
), written as (
    insert into events (run, routing_key, body)
    select run, cast(:routing_prefix as text) || queue, cast(
        envelope || jsonb_build_object(
            'id', gen_random_uuid(),
            'data', envelope -> 'data'
                || jsonb_build_object('task', id, 'stage', stage, 'attempts', attempts, 'rows', rows)
        ) as text
    )
    from moved, cast(:envelope as jsonb) as envelope, lateral (
        select case
            when state = 'queued' and (select request ->> 'target' from runs where id = :run) = 'diff'
                then cast(:diff_queues as jsonb) ->> stage
            else stage
        end as queue
    ) routed
    order by position
    returning id, routing_key, body
), queued as (
    insert into outbox (event) select id from written
)
select
    array(select (id, depends_on) from moved),
    array(select (id, routing_key, body) from written order by id)
