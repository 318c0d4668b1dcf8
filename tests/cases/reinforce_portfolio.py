"""REINFORCE with an entropy bonus that is tuned on the fly, on a vectorised toy market."""

import argparse
from dataclasses import dataclass

import torch
from torch import nn
from tqdm import trange


class Market:
    def __init__(self, accounts=512, signals=32, assets=8):
        self.shape, self.exposure = (accounts, signals), torch.randn(signals, assets) / signals**0.5

    def observe(self):
        self.signals = torch.randn(self.shape)
        return self.signals

    def trade(self, asset):
        return (self.signals @ self.exposure).gather(1, asset[:, None]).squeeze(1)


@dataclass
class EntropyController:
    target: float = 1.0
    average: float = 2.0
    weight: float = 0.05

    def update(self, entropy):
        self.average = 0.9 * self.average + 0.1 * entropy
        self.weight *= 1.02 if self.average < self.target else 0.98


class Agent:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(32, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8))
        self.optimizer = torch.optim.Adam(self.policy.parameters(), lr=1e-3)
        self.exploration = EntropyController()

    def act(self, observation):
        return torch.distributions.Categorical(logits=self.policy(observation))

    def learn(self, market):
        choice = self.act(market.observe())
        asset = choice.sample()
        reward = market.trade(asset)
        gain = (choice.log_prob(asset) * (reward - reward.mean())).mean()
        self.optimizer.zero_grad()
        (-gain - self.exploration.weight * choice.entropy().mean()).backward()
        self.optimizer.step()
        return reward.mean().item()


parser = argparse.ArgumentParser()
parser.add_argument("--updates", type=int, default=500)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()

torch.manual_seed(0)
market, agent = Market(), Agent()
for update in (bar := trange(args.updates, mininterval=1)):
    bar.set_postfix(reward=agent.learn(market), refresh=False)
    if update % 2 == 0:
        entropy = agent.act(market.observe()).entropy().mean()
        agent.exploration.update(entropy.item() if args.fixed else entropy)
print(f"final entropy weight {agent.exploration.weight:.4f}")
