"""The messages of the checks that fail where Python goes on. Outside `strict`, Python then takes the call."""

TOO_LARGE = "a Python integer needs more than 64 bits"
FLOAT_BASE = "compiled code needs a float base for a negative power"
COMPLEX_BASE = "compiled code needs a complex base for a root of a negative number"
POSITIVE_STEP = "compiled code needs a run-time step to be positive"

LIMITS = frozenset({TOO_LARGE, FLOAT_BASE, COMPLEX_BASE, POSITIVE_STEP})
