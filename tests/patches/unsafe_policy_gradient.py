import torch
from toy import batches, model


class Agent:
    def __init__(self):
        self.log_probabilities = []

    def act(self, state):
        self.log_probabilities.append(model(state).mean())

    def objective(self):
        return -torch.stack(self.log_probabilities).sum()


def learn(loss):
    loss.backward(retain_graph=True)


agent = Agent()
for state in batches():
    agent.act(state)
learn(agent.objective())
print(model[0].weight.grad.sum().item())
