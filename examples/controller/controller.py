"""Exports a controller that swings a pendulum up with a weak motor, and a simulator to try it on.

The controller is model-predictive: each call tries 256 random changes to its plan of torques on a model of the
pendulum, and averages them by how well they do (MPPI, Williams and others, 2017). main.c runs the two in a loop.
"""

import jax
import jax.numpy as jnp

import jaxsimp

SECONDS_PER_STEP, STEPS_AHEAD, TRIALS = 0.05, 30, 256
GRAVITY, MOST_TORQUE = 9.81, 4.0  # The motor cannot lift the pendulum without swinging it.


def pendulum(state, torque):
    """The state one step later. The angle is 0 when upright."""
    angle, speed = state
    speed += SECONDS_PER_STEP * (GRAVITY * jnp.sin(angle) + torque)
    return jnp.stack([angle + SECONDS_PER_STEP * speed, speed])


def cost(state, plan):
    def step(state, torque):
        angle, speed = state = pendulum(state, torque)
        return state, 10 * (1 - jnp.cos(angle)) + 0.1 * speed**2

    return jax.lax.scan(step, state, plan)[1].sum()


def controller(state, plan, key):
    key, subkey = jax.random.split(key)
    trials = jnp.clip(plan + jax.random.normal(subkey, (TRIALS, STEPS_AHEAD)), -MOST_TORQUE, MOST_TORQUE)
    plan = jax.nn.softmax(-jax.vmap(cost, (None, 0))(state, trials)) @ trials
    return plan[0], jnp.append(plan[1:], 0), key


if __name__ == "__main__":
    state, plan = jnp.zeros(2), jnp.zeros(STEPS_AHEAD)
    jaxsimp.export(jax.jit(controller).trace(state, plan, jax.random.key(0)), "controller")
    jaxsimp.export(jax.jit(pendulum).trace(state, 0.0), "pendulum")
