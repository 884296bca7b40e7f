"""What an estimator has asked of scikit-learn's metadata routing, as plain data."""

import re
from typing import Any

import sklearn

#: Where scikit-learn keeps the requests, and what it lends an estimator while a callback watches it.
SCIKIT_LEARNS = re.compile(r"_metadata_request|_skl_callbacks.*|_parent_callback_ctx")
Requests = dict[str, dict[str, bool | str]]


def requests_of(estimator: Any) -> Requests:
    """For each method, what its `set_..._request` was given."""
    routing, found = estimator.get_metadata_routing(), {}
    for method in re.findall(r"\bset_(\w+)_request\b", " ".join(dir(type(estimator)))):
        asked = {
            name: alias for name, alias in getattr(routing, method).requests.items() if alias is not None
        }
        if asked:
            found[method] = asked
    return found


def restore_requests(estimator: Any, requests: Requests) -> None:
    """Ask again, whether or not this process has routing on."""
    with sklearn.config_context(enable_metadata_routing=True):
        for method, asked in requests.items():
            getattr(estimator, f"set_{method}_request")(**asked)
