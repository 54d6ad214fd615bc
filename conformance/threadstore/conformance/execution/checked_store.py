"""Exposes a session as a store, so that real client code can be the workload."""

from typing import Any

from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.steps import CURRENT_VERSION
from threadstore.schemas import ERROR_CODES, FAMILIES, StoreError, ThreadStore, json_equal
from threadstore.schemas.strict_json import make_strict_copy


class CheckedStore(ThreadStore):
    """A store whose calls the oracle checks. Versions and tokens become references, for shrinking."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def describe(self, request: Any) -> Any:
        return self._session.job_context.call_provider("describe", request)

    def create_thread(self, request: Any) -> Any:
        return self._call_operation("createThread", request)

    def read_thread(self, request: Any) -> Any:
        return self._call_operation("readThread", request)

    def commit(self, request: Any) -> Any:
        return self._call_operation("commit", request)

    def delete_thread(self, request: Any) -> Any:
        return self._call_operation("deleteThread", request)

    def list_threads(self, request: Any) -> Any:
        return self._call_operation("listThreads", request)

    def advance_clock(self, request: Any) -> Any:
        return self._call_operation("advanceClock", request)

    def plant(self, request: Any) -> Any:
        return self._call_operation("plant", request)

    def _call_operation(self, operation: str, request: Any) -> Any:
        session, request = self._session, make_strict_copy(request)[0]
        last_versions = session.model.get_history(request).last_versions
        if last_versions and json_equal(last_versions[-1], request.get("expectedVersion")):
            request["expectedVersion"] = CURRENT_VERSION
        for family in FAMILIES:
            if token := request.get(family, {}).get("token"):
                request[family]["token"] = session.tokens.find_reference(token, family) or token
        if token := request.get("token"):
            request["token"] = session.tokens.find_reference(token, "list") or token
        call = session.call(operation, request)
        if call.outcome == "not sent":
            raise ValueError(
                f"{operation} was not sent: the provider lacks its capability, or the request cannot apply"
            )
        for code in ERROR_CODES:
            if call.outcome == code:
                raise StoreError(code, call.message)
        return make_strict_copy(call.result)[0]
