"""Calls `describe`, and checks its result."""

from typing import NamedTuple

from threadstore.conformance.execution.context import VerificationContext
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.timeouts import CallTimeoutError
from threadstore.conformance.targets import ProviderFault, ProviderRefusal
from threadstore.schemas import CONTRACT_VERSION, Description, find_faults

_EXAMPLE_DESCRIPTION = '{"name": "my-store", "contract": 1, "capabilities": []}'


class ProviderDescription(NamedTuple):
    """What `describe` returned. If it failed, the name is the target's, and nothing is claimed."""

    name: str
    capabilities: list[str]
    problem: str = ""
    """What is wrong with the result, which fails the run."""


def describe_provider(verification: VerificationContext) -> ProviderDescription:
    """Return the provider's description and set the run's capabilities. Halt the run on a timeout."""
    label = verification.target.label
    try:
        result = verification.call_provider("describe", {})
    except CallTimeoutError as error:
        verification.halt("\n".join(filter(None, (str(error), verification.instances.get_log_tail()))))
        verification.instances.abandon_all()
        return ProviderDescription(label, [])
    except ProviderRefusal as refusal:
        if refusal.code == "unavailable":
            verification.halt(f"describe answered unavailable: {refusal.message}")
            return ProviderDescription(label, [])
        return ProviderDescription(
            label, [], f"describe failed with {refusal.code}; it must return {_EXAMPLE_DESCRIPTION}"
        )
    except ProviderFault as error:
        if error.is_fatal:
            verification.instances.abandon_all()
        return ProviderDescription(
            label, [], f"describe {error.summary}; it must return {_EXAMPLE_DESCRIPTION}"
        )

    contract = result.get("contract") if isinstance(result, dict) else None
    if type(contract) is int and contract > CONTRACT_VERSION:
        raise SetupError(
            f"the provider is written to contract {contract}; this kit checks contract {CONTRACT_VERSION}"
        )
    if faults := [fault for fault in find_faults(Description, result) if fault.must_refuse]:
        problem = (
            f"the result of describe is malformed at {faults[0]}; it must be like {_EXAMPLE_DESCRIPTION}"
        )
        return ProviderDescription(label, [], problem)
    capabilities = list(dict.fromkeys(map(str.__str__, result["capabilities"])))
    verification.set_capabilities(capabilities)
    return ProviderDescription(str(result["name"]), capabilities)
