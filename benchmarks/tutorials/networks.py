"""Neural networks."""

import jax
import jax.numpy as jnp
import numpy as np
from registry import integers, normal, program, uniform

from .inputs import SEED


@program("tutorials")
def flax_transformer_grad():
    """Loss and gradient of a causal transformer block with dropout, on 8 sequences of 32 tokens."""
    import flax.linen as nn
    import optax

    class Block(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed, drop = nn.Embed(100, 64), nn.Dropout(0.1, deterministic=False)
            attend = nn.MultiHeadAttention(4, use_bias=False, dropout_rate=0.1, deterministic=False)
            x = embed(tokens)
            x += drop(attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens)))
            x += drop(nn.Dense(64)(nn.gelu(nn.Dense(128)(nn.RMSNorm()(x)))))
            return embed.attend(x)

    def loss(params, seed, tokens):
        logits = Block().apply(params, tokens[:, :-1], rngs={"dropout": jax.random.key(seed)})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    tokens = integers(8, 33, below=100)
    params = Block().init(jax.random.key(0), tokens[:, :-1])
    return jax.value_and_grad(loss), (jax.tree.map(np.asarray, params), SEED, tokens)


@program("tutorials")
def equinox_lstm_ctc_grad():
    """Gradient of an LSTM under the CTC loss: a scan over time that feeds another over alignments."""
    import equinox as eqx
    import optax

    def loss(model, frames, labels):
        cell, head = model

        def step(state, frame):
            state = cell(frame, state)
            return state, head(state[0])

        logits = jax.vmap(lambda sequence: jax.lax.scan(step, (jnp.zeros(32), jnp.zeros(32)), sequence)[1])(frames)
        return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, jnp.zeros(labels.shape)).mean()

    model = eqx.nn.LSTMCell(13, 32, key=jax.random.key(0)), eqx.nn.Linear(32, 12, key=jax.random.key(1))
    return jax.value_and_grad(loss), (jax.tree.map(np.asarray, model), normal(8, 50, 13), 1 + integers(8, 10, below=11))


@program("tutorials")
def pinn_residual_grad():
    """Gradient of a network's residual in Burgers' equation: third derivatives at 256 points."""

    def field(layers, point):
        for w, b in layers[:-1]:
            point = jnp.tanh(point @ w + b)
        return point @ layers[-1]

    def loss(layers, points):
        def residual(point):
            u, (u_t, u_x) = jax.value_and_grad(field, 1)(layers, point)
            return u_t + u * u_x - 0.01 * jax.hessian(field, 1)(layers, point)[1, 1]

        return jnp.mean(jax.vmap(residual)(points) ** 2)

    hidden = [(0.3 * normal(n, 20, seed=i), normal(20, seed=i)) for i, n in enumerate((2, 20, 20))]
    return jax.value_and_grad(loss), ([*hidden, normal(20)], uniform(256, 2))


@program("tutorials")
def flax_unet_grad():
    """Gradient of a small U-Net: strided, grouped, dilated and transposed convolutions, norms and resizing."""
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            skip = nn.silu(nn.GroupNorm(4)(nn.Conv(16, (3, 3), padding="CIRCULAR")(x)))
            low = nn.elu(nn.BatchNorm(False)(nn.Conv(32, (3, 3), 2, use_bias=False)(skip)))
            low = nn.Conv(32, (3, 3), kernel_dilation=2, feature_group_count=4)(low)
            ups = nn.ConvTranspose(16, (4, 4), (2, 2))(low), jax.image.resize(low, (*x.shape[:3], 32), "linear")
            return nn.Conv(3, (1, 1))(jnp.concatenate([skip, *ups], -1))

    def loss(variables, x):
        y, statistics = Net().apply(variables, x, mutable="batch_stats")
        return jnp.mean((y - x) ** 2), statistics

    x = normal(4, 24, 24, 3)
    return jax.value_and_grad(loss, has_aux=True), (jax.tree.map(np.asarray, Net().init(jax.random.key(0), x)), x)


@program("tutorials")
def beam_search():
    """Decode 24 tokens with 8 beams from a recurrent model: top-k, and gathers of the whole state."""

    def fn(embeddings, recurrence):
        def step(t, beams):
            scores, states, tokens = beams
            totals = scores[:, None] + jax.nn.log_softmax(states @ embeddings.T)
            scores, best = jax.lax.top_k(totals.ravel(), 8)
            parents, words = jnp.divmod(best, len(embeddings))
            states = jnp.tanh(states[parents] @ recurrence + embeddings[words])
            return scores, states, tokens[parents].at[:, t].set(words)

        return jax.lax.fori_loop(0, 24, step, (-jnp.arange(8.0), embeddings[:8], jnp.zeros((8, 24), int)))

    return fn, (0.3 * normal(500, 48), 0.1 * normal(48, 48, seed=1))


@program("tutorials")
def gridworld_q_learning():
    """Sixteen agents learn for 500 steps: `switch`, `cond` and one-element updates of a table, under `vmap`."""
    moves = [
        lambda cell, move=move: jnp.clip(cell + np.array(move), 0, 5) for move in ((0, 1), (1, 0), (0, -1), (-1, 0))
    ]

    def learn(key, rewards):
        def step(carry, key):
            q, cell = carry
            explore, choose, restart = jax.random.split(key, 3)
            action = jnp.where(jax.random.bernoulli(explore, 0.3), jax.random.choice(choose, 4), q[*cell].argmax())
            after = jax.lax.switch(action, moves, cell)
            q = q.at[*cell, action].add(0.5 * (rewards[*after] + 0.5 * q[*after].max() - q[*cell, action]))
            after = jax.lax.cond((after == 5).all(), lambda: jax.random.randint(restart, (2,), 0, 5), lambda: after)
            return (q, after), action

        return jax.lax.scan(step, (jnp.zeros((6, 6, 4)), jnp.zeros(2, int)), jax.random.split(key, 500))

    def fn(seed, rewards):
        return jax.vmap(learn, (0, None))(jax.random.split(jax.random.key(seed), 16), rewards)

    return fn, (SEED, normal(6, 6))
