"""Small random games, and their margins by brute force. It shares no code with the product."""

import itertools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb

STATES = 2


@dataclass
class Side:
    """One role: its size, P(type | state), its desired actions, and its payoff table."""

    n: int
    signals: np.ndarray
    desired: np.ndarray
    payoffs: np.ndarray  # (state, type, action, summary of the others, coin)


@dataclass
class RandomGame:
    """A member's payoff depends on a weighted sum of the others' actions, and perhaps types."""

    prior: np.ndarray
    sides: dict
    typed: bool
    roles: bool

    @classmethod
    def of(cls, seed, shapes, typed=False):
        """`shapes` has the (members, types, actions) of each role."""
        rng = np.random.default_rng(seed)
        sides = {
            name: Side(
                n,
                rng.dirichlet(np.ones(types), STATES),
                rng.integers(actions, size=types),
                rng.integers(0, 10, (STATES, types, actions, 7, 2)) / 10,
            )
            for name, (n, types, actions) in zip("ab", shapes, strict=False)
        }
        return cls(rng.dirichlet(np.ones(STATES)), sides, typed, len(shapes) > 1)

    @property
    def params(self):
        signals = {f"signals_{name}": side.signals for name, side in self.sides.items()}
        payoffs = {f"payoffs_{name}": side.payoffs for name, side in self.sides.items()}
        desired = {f"desired_{name}": side.desired for name, side in self.sides.items()}
        return {"prior": self.prior, **signals, **payoffs, **desired}

    def code(self, name, own_type, action):
        return (1 + 2 * (name == "b")) * action**2 + self.typed * own_type * (action + 1)

    def declared(self, symmetric):
        names = list(self.sides)

        def pack(values):
            return values if self.roles else values["a"]

        def unpack(values):
            return values if self.roles else {"a": values}

        def world(*, game):
            state = numpyro.sample("state", dist.Categorical(game.params["prior"]))
            laws = {k: dist.Categorical(game.params[f"signals_{k}"][state]) for k in names}
            return pack({k: numpyro.sample(k, laws[k].expand([self.sides[k].n])) for k in names})

        def mechanism(actions):
            total = sum(own.sum() for own in unpack(actions).values())
            return actions, numpyro.sample("coin", dist.Bernoulli(1 / (2 + total)))

        def utility(types, outcome, *, state, game):
            types, actions, coin = unpack(types), unpack(outcome[0]), outcome[1]
            codes = {k: self.code(k, types[k] if self.typed else 0, actions[k]) for k in names}
            total = sum(own.sum() for own in codes.values())
            tables = {k: game.params[f"payoffs_{k}"] for k in names}
            return pack(
                {
                    k: tables[k][state, types[k], actions[k], (total - codes[k]) % 7, coin]
                    for k in names
                }
            )

        def spaces(name):
            _, types, actions, *_ = self.sides[name].payoffs.shape
            return {
                "types": pb.Finite(range(types)),
                "actions": pb.Finite(range(actions)),
                "strategy": lambda own, *, game: game.params[f"desired_{name}"][own],
            }

        roles = {name: pb.Role(side.n, **spaces(name)) for name, side in self.sides.items()}
        return pb.Game(
            world=world,
            mechanism=mechanism,
            utility=utility,
            utility_bounds=(0, 1),
            params=self.params,
            symmetric=symmetric,
            **({"roles": roles} if self.roles else spaces("a")),
        )

    @property
    def seats(self):
        return [name for name, side in self.sides.items() for _ in range(side.n)]

    def utility(self, seat, state, types, actions):
        codes = [self.code(*own) for own in zip(self.seats, types, actions, strict=True)]
        table = self.sides[self.seats[seat]].payoffs
        tails, heads = table[state, types[seat], actions[seat], (sum(codes) - codes[seat]) % 7]
        return tails + (heads - tails) / (2 + sum(actions))

    def worlds(self):
        sides = [self.sides[name] for name in self.seats]
        for state in range(STATES):
            for types in itertools.product(*(range(len(side.desired)) for side in sides)):
                odds = [side.signals[state, own] for side, own in zip(sides, types, strict=True)]
                yield state, types, self.prior[state] * np.prod(odds)

    def under(self, models, gamma, types, value, focal=None):
        """The mean of `value(actions)`. `models` has "trembling" or "worst" for some roles."""
        total, seats = 0.0, self.seats
        desired = [self.sides[name].desired[own] for name, own in zip(seats, types, strict=True)]
        at_risk = [k for k, name in enumerate(seats) if name in models and k != focal]
        for departs in itertools.product([False, True], repeat=len(at_risk)):
            free = dict(zip(at_risk, departs, strict=True))

            def options(model, free=free):
                return {
                    k: range(self.sides[seats[k]].payoffs.shape[2])
                    for k in free
                    if free[k] and models[seats[k]] == model
                }

            def played(*choices):
                chosen = {k: v for own in choices for k, v in own.items()}
                return [chosen.get(k, action) for k, action in enumerate(desired)]

            def each(listed):
                return [
                    dict(zip(listed, x, strict=True)) for x in itertools.product(*listed.values())
                ]

            worst = [
                min(value(played(slips, attack)) for attack in each(options("worst")))
                for slips in each(options("trembling"))
            ]
            total += np.mean(worst) * np.prod([gamma if d else 1 - gamma for d in departs])
        return total

    def incentives(self, models, gamma):
        """For the first member of each role, the mean gain of each (type, other action)."""
        found = []
        for name, side in self.sides.items():
            seat = self.seats.index(name)
            for own, deviation in np.ndindex(side.payoffs.shape[1:3]):
                if deviation == side.desired[own]:
                    continue
                means, weights = [], []
                for state, types, weight in self.worlds():

                    def gain(actions, seat=seat, state=state, types=types, deviation=deviation):
                        other = [*actions[:seat], deviation, *actions[seat + 1 :]]
                        stay, leave = (
                            self.utility(seat, state, types, x) for x in (actions, other)
                        )
                        return stay - leave

                    if types[seat] == own:
                        means.append(self.under(models, gamma, types, gain, seat))
                        weights.append(weight)
                found.append(np.average(means, weights=weights))
        return np.array(found)

    def welfare(self, models, gamma):
        total = 0.0
        for state, types, weight in self.worlds():

            def value(actions, state=state, types=types):
                return sum(self.utility(k, state, types, actions) for k in range(len(types)))

            total += weight * self.under(models, gamma, types, value)
        return total

    def agent(self, models):
        named = {"trembling": pb.agents.trembling, "worst": pb.agents.worst_case}
        agents = {name: named[model] for name, model in models.items()}
        return agents if self.roles else agents["a"]

    @property
    def first_members(self):
        return {name: [0] for name in self.sides} if self.roles else [0]


def welfare(types, outcome, *, game):
    values = game.call(game.utility, types, outcome)
    return sum(jnp.sum(own) for own in (values.values() if isinstance(values, dict) else [values]))


def means(margin, *levels):
    return pb.margin_curve(margin, levels, method="exact").margin_mean.values


def signals(n, accuracy=0.7):
    def world():
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        return numpyro.sample(
            "signal", dist.Bernoulli(jnp.where(state, accuracy, 1 - accuracy)).expand([n])
        )

    return world


def binary_game(world, mechanism, utility=lambda types, pay: pay, **more):
    bits = pb.Finite([0, 1])
    usual = {"utility_bounds": (0, 1), "types": bits, "actions": bits, "symmetric": True}
    return pb.Game(world=world, mechanism=mechanism, utility=utility, **usual | more)


def jury(n, accuracy=0.7, **more):
    def utility(_, verdict, *, state):
        return jnp.full(n, 1.0 * (verdict == state))

    return binary_game(signals(n, accuracy), lambda votes: votes.sum() > n / 2, utility, **more)


def assert_brackets(result, truth, width=1e-8, slack=1e-12):
    lower, upper = result.lower.item(), result.upper.item()
    assert lower - slack <= truth <= upper + slack
    assert upper - lower <= width
