"""Sound: XLA builds and updates graphs by itself, for a training step with a loop in it."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp


def loss(weights, x):
    x, _ = jax.lax.scan(lambda x, _: (jnp.tanh(x @ weights[0]), None), x, length=3)
    for weight in weights[1:]:
        x = jax.nn.softmax(x @ weight)
    return (x**2).mean()


@jax.jit
def step(weights, x):
    return [weight - 0.1 * slope for weight, slope in zip(weights, jax.grad(loss)(weights, x), strict=True)]


weights = list(jax.random.normal(jax.random.key(0), (4, 64, 64)))
for index in range(20):
    weights = step(weights, jax.random.normal(jax.random.key(index), (16, 64)))
print(weights[0].sum())
