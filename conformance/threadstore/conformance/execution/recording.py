"""Records a provider's error in a call record, in the same way for scripts and for races."""

from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.targets import ProviderFault, ProviderRefusal


def record_error(call: CallRecord, error: ProviderRefusal | ProviderFault) -> None:
    """Copy the error's fields. Keeping the exception would keep its frames, and so the store, alive."""
    if isinstance(error, ProviderRefusal):
        call.outcome, call.message = error.code, error.message
    else:
        call.outcome, call.message = "fault", error.summary
        call.detail, call.lost_connection = error.detail, error.is_fatal
