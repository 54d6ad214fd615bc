"""Model-written stores whose one bug needs overlapping calls, a cancellation, two instances or a kill."""
