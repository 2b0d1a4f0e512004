"""A bundle's metadata, which has the caller's entries and a state dict's `_metadata`.

PyTorch keeps each module's version in that attribute, and takes a state dict without it for the
oldest format. It travels as JSON in an entry of its own, which the caller does not see.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from typing import Any

from . import _files, _native, _ties

STRUCTURE = "torch.state"
"""The entry with a nested state's structure, which the caller does not see either."""
_KEY = "torch.state_dict._metadata"
# transformers refuses a safetensors file that has metadata but no format.
FORMAT = "format", "pt"
# load_state_dict(assign=True) leaves this in its argument, where it would make every load assign.
_ASSIGN = "assign_to_params_buffers"


def join(entries: _native.Pairs, modules: str | None) -> _native.Pairs:
    """Gives what is stored, from the caller's entries and the JSON of a state dict's modules."""
    if modules is None:
        return entries
    joined = *(entry for entry in entries if entry[0] != _KEY), (_KEY, modules)
    return joined if "format" in dict(entries) else (*joined, FORMAT)


def split(stored: _native.Pairs) -> tuple[dict[str, str], str | None]:
    """Undoes join()."""
    entries = dict(
        entry for entry in stored if not (_ties.parse(*entry) or _files.is_entry(*entry))
    )
    entries.pop(STRUCTURE, None)
    modules = entries.pop(_KEY, None)
    # The format is ours if it directly follows the modules. An update may have added more entries.
    if modules is not None and ((_KEY, modules), FORMAT) in itertools.pairwise(stored):
        del entries["format"]
    return entries, modules


def encode_modules(tensors: object) -> str | None:
    """Gives the JSON of `_metadata`, or None if this is no state dict."""
    modules = getattr(tensors, "_metadata", None)
    if modules is None or not (isinstance(modules, Mapping) and isinstance(tensors, Mapping)):
        return None
    try:
        plain = {
            name: {key: value for key, value in facts.items() if key != _ASSIGN}
            for name, facts in modules.items()
        }
        text = json.dumps(plain, separators=(",", ":"), allow_nan=False)
        if json.loads(text) != plain:
            raise ValueError("it has a tuple, or a key that is no str")
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(
            f"JSON cannot carry the state dict's _metadata: {error}; dict(state_dict) leaves it out"
        ) from error
    return text


def decode_modules(text: str) -> dict[str, Any]:
    try:
        modules = json.loads(text)
    except (ValueError, RecursionError):
        modules = None
    if isinstance(modules, dict) and all(isinstance(facts, dict) for facts in modules.values()):
        return modules
    raise ValueError(f"the bundle's metadata entry {_KEY!r} is not a JSON object of objects")
