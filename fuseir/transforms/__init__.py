"""`grad`, `vmap` and their kin. Each works when it is called, and through `__fuseir_stage__` when it is traced."""

from fuseir.transforms.batching import vmap
from fuseir.transforms.callbacks import pure_callback
from fuseir.transforms.custom import custom_jvp, custom_vjp
from fuseir.transforms.jacobians import hessian, jacfwd, jacobian, jacrev, jvp
from fuseir.transforms.reverse import grad, stop_gradient, value_and_grad, vjp

__all__ = [
    "custom_jvp",
    "custom_vjp",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "pure_callback",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
