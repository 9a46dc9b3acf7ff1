"""Plans runs, and alone decides what is queued, retried or cancelled."""
