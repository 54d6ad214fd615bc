"""Damage to a log is reported, confined to its thread, and never made worse."""

import pytest

from tests.reference.stores.records import KEY, LISTING, OTHER_KEY, Handle, make_message, read_message_ids
from threadstore.conformance.records import delete, insert
from threadstore.reference import open_store, reset_store
from threadstore.schemas import StoreError


class LogFixture:
    """A thread of eight commits, its open store, and a second thread in the same scope."""

    def __init__(self, directory):
        self.url = directory.as_uri()
        self.store = open_store(self.url)
        self.thread = Handle(self.store)
        (self.path,) = directory.rglob("*.jsonl")
        for index in range(8):
            self.thread.commit(
                insert(make_message(f"a{index}", "pay 100")), insert(make_message(f"b{index}"))
            )
        self.other_root = Handle(self.store, OTHER_KEY).append("m")
        self.store.list_threads(LISTING)

    def apply_damage(self, damage):
        damaged = damage(self.path.read_bytes())
        self.path.write_bytes(damaged)
        return damaged


@pytest.fixture
def log(tmp_path):
    return LogFixture(tmp_path)


def edit_lines(edit):
    """Line 0 is the header and line 1 the creation. Each commit then has two records and a trailer."""
    return lambda content: b"".join(edit(content.splitlines(keepends=True)))


def replace_last(old, new):
    return lambda content: new.join(content.rsplit(old, 1))


DAMAGE = {
    "changed old record": lambda content: content.replace(b"pay 100", b"pay 900", 1),
    "NUL in last commit": replace_last(b"pay 100", b"pay\x00100"),
    "zeroed end": lambda content: content[:-4096] + bytes(4096),
    "zeroed last frame": edit_lines(lambda lines: [*lines[:-3], bytes(sum(map(len, lines[-3:])))]),
    "zeroed start": edit_lines(lambda lines: [bytes(sum(map(len, lines[:5]))), *lines[5:]]),
    "erased flash block": lambda content: content[:-4096] + b"\xff" * 4096,
    "changed final line feed": lambda content: content[:-1] + b"*",
    "changed trailer without line feed": lambda content: replace_last(b"idle", b"busy")(content)[:-1],
    "joined records": edit_lines(lambda lines: [*lines[:-3], lines[-3][:-1], *lines[-2:]]),
    "missing frame": edit_lines(lambda lines: lines[:5] + lines[8:]),
    "repeated frame": edit_lines(lambda lines: lines + lines[-3:]),
    "swapped frames": edit_lines(lambda lines: lines[:-6] + lines[-3:] + lines[-6:-3]),
    "missing first frames": edit_lines(lambda lines: lines[:1] + lines[5:]),
    "missing header": edit_lines(lambda lines: lines[1:]),
    "empty file": lambda content: b"",
    "all zeros": lambda content: bytes(len(content)),
}
parametrize_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
parametrize_reopen = pytest.mark.parametrize("reopens", [False, True], ids=["open", "reopened"])


@parametrize_damage
@parametrize_reopen
def test_damage_is_corrupt_and_the_log_is_preserved(log, damage, reopens):
    damaged = log.apply_damage(damage)
    store = log.thread.store = open_store(log.url) if reopens else log.store
    for call in (lambda: read_message_ids(store), lambda: log.thread.append("m"), lambda: Handle(store)):
        with pytest.raises(StoreError, match=f"corrupt: .*{log.path.name}"):
            call()
    assert log.path.read_bytes() == damaged


@parametrize_damage
@parametrize_reopen
def test_scope_stays_usable_and_the_damaged_thread_can_be_deleted(log, damage, reopens):
    log.apply_damage(damage)
    store = log.thread.store = open_store(log.url) if reopens else log.store
    listed, query = [], {**LISTING, "limit": 1}
    while query.get("token", "first page"):
        page = store.list_threads(query)
        listed += page["items"]
        query["token"] = page.get("nextToken")
    assert log.other_root in listed
    assert len(listed) == (1 if damage in (DAMAGE["empty file"], DAMAGE["all zeros"]) else 2)
    assert read_message_ids(store, OTHER_KEY) == ["m"]
    log.thread.delete()
    assert store.list_threads(LISTING)["items"] == [log.other_root]
    Handle(store).append("new")
    assert read_message_ids(store) == ["new"]


def test_delete_of_a_damaged_thread_checks_the_last_intact_version(log):
    damaged = log.apply_damage(DAMAGE["NUL in last commit"])
    (version,) = [
        root["version"] for root in log.store.list_threads(LISTING)["items"] if root != log.other_root
    ]
    assert version == {**log.thread.version, "revision": 7}
    store = open_store(log.url)
    for stale_version in ({**version, "revision": 6}, {**version, "threadInstanceId": "other"}):
        with pytest.raises(StoreError, match="version_conflict"):
            store.delete_thread({**KEY, "expectedVersion": stale_version})
    assert log.path.read_bytes() == damaged
    store.delete_thread({**KEY, "expectedVersion": version})
    assert not list(log.path.parent.glob(f"{log.path.stem}*"))


def test_delete_renames_a_log_with_no_intact_root(log, tmp_path):
    damaged = log.apply_damage(lambda content: content.replace(b"idle", b"busy"))
    log.thread.delete()
    assert [path.read_bytes() for path in log.path.parent.glob(f"{log.path.stem}*")] == [damaged]
    reset_store(log.url)
    assert not list(tmp_path.iterdir())


def test_log_of_another_key_is_corrupt(log):
    (other_path,) = set(log.path.parent.glob("*.jsonl")) - {log.path}
    log.path.write_bytes(other_path.read_bytes())
    with pytest.raises(StoreError, match="another key"):
        log.store.read_thread(KEY)
    assert log.store.list_threads(LISTING)["items"] == [log.other_root]


def test_open_store_reports_the_loss_of_a_commit_that_it_has_seen(log):
    content = log.path.read_bytes()
    log.path.write_bytes(content[:-100])
    for _ in range(2):
        with pytest.raises(StoreError, match=r"corrupt: .*revision 8"):
            log.store.read_thread(KEY)
    log.path.write_bytes(content)
    log.thread.append("m")


def test_truncating_at_the_reported_byte_repairs_a_log(log):
    damaged = log.apply_damage(DAMAGE["zeroed last frame"])
    with pytest.raises(StoreError, match="damaged after byte") as exception_info:
        open_store(log.url).read_thread(KEY)
    log.path.write_bytes(damaged[: int(exception_info.value.message.partition("byte ")[2].partition(";")[0])])
    assert len(read_message_ids(open_store(log.url))) == 14


def test_commit_preserves_a_torn_tail_until_the_thread_is_deleted(log):
    log.thread.store, tails = open_store(log.url), []
    for index in range(2):
        size = log.path.stat().st_size
        log.thread.refresh_version()
        log.thread.append("torn", f"recoverable {index}")
        tails.append(log.apply_damage(lambda content: content[:-100])[size:])
        log.thread.store = open_store(log.url)
        log.thread.refresh_version()
        log.thread.append(f"after{index}")
    assert log.path.with_suffix(".torn").read_bytes() == b"\n".join([*tails, b""])
    log.thread.delete()
    assert not list(log.path.parent.glob(f"{log.path.stem}*"))


def test_truncated_compacted_state_is_corrupt(log, monkeypatch):
    monkeypatch.setattr("threadstore.reference.stores.file.log._FRAME_BYTES", 0)
    log.thread.append("large", "x" * 200_000)
    log.thread.commit(delete("messages", "large"))
    lines = log.path.read_bytes().splitlines(keepends=True)
    assert sum(line.startswith(b"[") for line in lines) > 2
    for line_count in range(len(lines)):
        log.path.write_bytes(b"".join(lines[:line_count]))
        with pytest.raises(StoreError, match="corrupt"):
            open_store(log.url).read_thread(KEY)


def test_compaction_does_not_hide_damage(log):
    log.thread.append("large", "x" * 200_000)
    damaged = log.apply_damage(DAMAGE["changed old record"])
    log.thread.commit(delete("messages", "large"))
    assert log.path.read_bytes().startswith(damaged)
    with pytest.raises(StoreError, match="corrupt"):
        log.store.read_thread(KEY)


@pytest.mark.parametrize("invalid_entry", [b"\xff\xfe\n", b"\0\0\0", b"../x"])
def test_damaged_listing_journal_causes_a_rescan(log, invalid_entry):
    with log.path.with_name("changed").open("ab") as journal:
        journal.write(invalid_entry)
    Handle(log.store, {**KEY, "threadId": "new"})
    assert len(log.store.list_threads(LISTING)["items"]) == 3
