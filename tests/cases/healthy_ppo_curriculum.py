"""PPO on a pixel target-finding task, with a curriculum that lengthens the rollout at each stage."""

from collections import defaultdict

import torch
from torch import nn
from torch.distributions import Categorical

ENVS, SIDE = 32, 64


class Arena:
    def reset(self):
        self.goal = torch.randint(4, (ENVS,))
        frames = 0.1 * torch.rand(ENVS, 4, SIDE, SIDE)
        frames[torch.arange(ENVS), self.goal, 16:48, 16:48] += 1
        return frames

    def step(self, action):
        reward = (action == self.goal).float()
        return self.reset(), reward


class PPO:
    def __init__(self):
        self.net = nn.Sequential(nn.Conv2d(4, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(512, 5))
        self.optimizer = torch.optim.Adam(self.net.parameters(), lr=3e-4)
        self.rollout = defaultdict(list)

    def forward(self, frames):
        out = self.net(frames)
        return Categorical(logits=out[:, :4]), out[:, 4]

    @torch.no_grad()
    def collect(self, env, horizon):
        frames = env.reset()
        for _ in range(horizon):
            policy, value = self.forward(frames)
            action = policy.sample()
            following, reward = env.step(action)
            step = {"frames": frames, "action": action, "logp": policy.log_prob(action), "reward": reward}
            for key, item in (step | {"advantage": reward - value}).items():
                self.rollout[key].append(item)
            frames = following
        return torch.stack(self.rollout["reward"]).mean().item()

    def update(self, epochs=3):
        data = self.rollout
        for _ in range(epochs):
            for t in torch.randperm(len(data["frames"])).tolist():
                policy, value = self.forward(data["frames"][t])
                ratio = (policy.log_prob(data["action"][t]) - data["logp"][t]).exp()
                gain = torch.min(ratio * data["advantage"][t], ratio.clamp(0.8, 1.2) * data["advantage"][t])
                self.optimizer.zero_grad()
                (0.5 * (value - data["reward"][t]).square() - gain).mean().backward()
                self.optimizer.step()
        self.rollout.clear()


if __name__ == "__main__":
    torch.manual_seed(0)
    arena, learner = Arena(), PPO()
    for stage, horizon in enumerate([32, 56, 80, 104, 128]):
        print(f"stage {stage}: mean reward {learner.collect(arena, horizon):.3f}")
        learner.update()
