"""Delta debugging of one sequence."""

from collections.abc import Callable, Sequence

_MAX_EXHAUSTIVE_LENGTH = 64
"""Up to this length every chunk is tried. Above it, that would cost too many replays."""
_MAX_CONSECUTIVE_MISSES = 6
"""After more failed removals than this, the failure probably depends on the number of items."""
_LONG_SEQUENCE_LENGTH = 500
"""Above this length replays are slow, so the search ends if no sampled single item can be removed."""


def ddmin[T](items: Sequence[T], still_fails: Callable[[list[T]], bool]) -> list[T]:
    """Return a short subsequence that `still_fails`, by removing ever smaller chunks from the end first."""
    kept_items = list(items)
    chunk_size = max(1, len(kept_items) // 2)
    while kept_items:
        end, miss_count = len(kept_items), 0
        while end > 0:
            start = max(0, end - chunk_size)
            if still_fails(candidate := kept_items[:start] + kept_items[end:]):
                kept_items, miss_count = candidate, 0
            elif (miss_count := miss_count + 1) > _MAX_CONSECUTIVE_MISSES and len(
                kept_items
            ) > _MAX_EXHAUSTIVE_LENGTH:
                if len(kept_items) > _LONG_SEQUENCE_LENGTH:
                    if (reduced_items := _remove_one_item(kept_items, still_fails)) is None:
                        return kept_items
                    kept_items = reduced_items
                break
            end = start
        if chunk_size == 1:
            break
        chunk_size = max(1, min(chunk_size // 2, len(kept_items) // 2))
    return kept_items


def _remove_one_item[T](items: list[T], still_fails: Callable[[list[T]], bool]) -> list[T] | None:
    """Return `items` without one of six evenly spaced items, if that still fails."""
    indexes = (len(items) * seventh // 7 for seventh in range(1, 7))
    candidates = (items[:index] + items[index + 1 :] for index in indexes)
    return next(filter(still_fails, candidates), None)
