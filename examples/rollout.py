"""Rolls out a cart with a double pendulum on it, under a sequence of pushes. Needs mujoco-mjx."""

import jax
import jax.numpy as jnp
import mujoco
from comparing import compare
from mujoco import mjx

import jaxsimp

CART = """
<mujoco>
  <option timestep="0.005"><flag contact="disable"/></option>
  <default><joint damping="0.05" axis="0 1 0"/></default>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0"/><geom type="box" size="0.1 0.05 0.05"/>
      <body>
        <joint/><geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.4"/>
        <body pos="0 0 -0.4"><joint/><geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.4"/></body>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="10"/></actuator>
</mujoco>
"""


def main():
    model = mjx.put_model(mujoco.MjModel.from_xml_string(CART))

    def rollout(data, pushes):
        def step(data, push):
            data = mjx.step(model, data.replace(ctrl=push))
            return data, data.qpos

        return jax.lax.scan(step, data, pushes)[1]

    data, pushes = mjx.make_data(model), jnp.sin(jnp.linspace(0, 6, 200))[:, None]
    path = compare(lambda rollout: rollout(data, pushes), jax.jit(rollout), jaxsimp.jit(rollout), tolerance=1e-3)
    print(f"After a second the cart has moved {path[-1, 0]:.2f} m.")


if __name__ == "__main__":
    main()
