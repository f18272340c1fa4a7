"""How far two results of one computation may be apart, as the error that `records.events.Difference` defines."""

NOISE_FACTOR = 5  # times eager's difference from itself that a result may be off
NOISE_CAP = 0.1  # beyond this, eager is too unlike itself to be compared with

# For the same kernels, which leaves only the order of sums; and for other kernels, as a reference has.
_TOLERANCES = {
    "float64": (1e-10, 1e-7),
    "float32": (5e-5, 5e-3),  # the second allows for TF32
    "float16": (4e-3, 3e-2),
    "bfloat16": (3e-2, 0.15),
    "float8": (0.15, 0.3),
    "complex128": (1e-10, 1e-7),
    "complex64": (5e-5, 5e-3),
}


def tolerance(dtype: str, *, same_kernels: bool = True) -> float:
    """Zero for integers and booleans."""
    return _TOLERANCES.get(dtype.partition("_")[0], (0.0, 0.0))[not same_kernels]
