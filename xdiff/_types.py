"""Type names shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
#: One element of a structured array, whose fields compiled code reads as attributes.
Record: TypeAlias = Any
Seed: TypeAlias = "int | np.random.Generator | None"
