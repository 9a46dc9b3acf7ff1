-- Every published table's view calls this, so that a task cannot read last night's table in place of its run's.
-- The task's locks show most such reads, but not one in a parallel worker, or in a block that was rolled back.
--
-- `nightrounds.given` lists a task's inputs while it is built, and is empty for any other reader.
--
-- The function is marked immutable so that the planner calls it, once, and leaves it out of the plan. Otherwise an outer
-- join would call it for each row that matches, and not at all if none does. No plan is kept from one task to the
-- next, since creating a scratch schema discards them all.
create function nightrounds.require_given(published text, relation text) returns boolean
language plpgsql immutable parallel safe as $$
begin
    if not nullif(pg_catalog.current_setting('nightrounds.given', true), '')::jsonb ? relation then
        raise assert_failure using table = published;  -- which `exception when others` does not catch
    end if;
    return true;
end $$;
