"""The process of each fit of a model."""

from xdiff._results.dynamics import coefficients, domain
from xdiff._results.forward.general import GeneralProcess
from xdiff._results.forward.plain import PlainProcess
from xdiff._results.forward.process import Process
from xdiff._results.model import Model
from xdiff._types import Array


def processes(model: Model, fits: Array) -> list[Process]:
    """Those of the fits at these flat indices, which succeeded."""
    records = model.flat[fits]
    each = [records[k : k + 1] for k in range(len(records))]
    if model.structure is not None or not each:
        return [GeneralProcess(model, record) for record in each]
    x = domain(model, records)
    curves = zip(each, x, *coefficients(model, records, x), strict=True)
    return [PlainProcess(model, *own) for own in curves]
