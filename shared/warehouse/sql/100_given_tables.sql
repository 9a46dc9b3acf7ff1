-- Every published table's view calls this, so that a task cannot read last night's table in place of its run's.
-- The task's locks show most such reads, but not one in a parallel worker, or in a block that was rolled back.
--
-- `nightrounds.given` lists a task's inputs while it is built, and is empty for any other reader.
create function nightrounds.require_given(published text, relation text) returns boolean
language plpgsql stable parallel safe as $$
begin
    if not nullif(pg_catalog.current_setting('nightrounds.given', true), '')::jsonb ? relation then
        raise assert_failure using table = published;  -- which `exception when others` does not catch
    end if;
    return true;
end $$;
