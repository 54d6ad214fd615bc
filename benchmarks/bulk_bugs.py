"""Stores for kit.py that fail only on large commits, like one that binds an SQL variable per row."""

from threadstore.reference import MemoryStore


class Over999(MemoryStore):
    """Fails a commit that removes more than 999 rows, SQLite's variable limit before 3.32."""

    max_removed_rows = 999

    def write(self, key, names, work):
        """Run `work` in a transaction whose `apply` enforces `max_removed_rows`."""

        def run_with_limit(transaction):
            def apply(plan, apply=transaction.apply):
                if len(plan.removed) > self.max_removed_rows:
                    raise RuntimeError("too many SQL variables")
                apply(plan)

            transaction.apply = apply
            return work(transaction)

        return super().write(key, names, run_with_limit)


class Over32766(Over999):
    """Fails a commit that removes more than 32,766 rows, SQLite's current variable limit."""

    max_removed_rows = 32_766
