"""What a fit says of values that it has not seen: their densities, simulations and forecasts.

A `Process` is one fit's dynamics, with how it was observed (``observing``) and the law of its
shocks (``law``). ``reading`` and ``innovations`` compare it with data. ``ensemble`` and
``stepping`` run it forward along a ``course``, for ``sampling``, ``forecast`` and ``returns``.
"""
