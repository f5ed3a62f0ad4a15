"""What a fit says of values that it has not seen: their densities, simulations and forecasts.

A `Process` (``plain`` or ``general``) is one fit's dynamics, with how it was observed
(``observing``) and the law of its shocks (``law``). ``reading``, ``innovations`` and ``history``
compare it with data. ``ensemble``, ``stepping`` and ``coefficients`` run it forward along a
``course``, for ``sampling``, ``forecast`` and ``returns``.
"""
