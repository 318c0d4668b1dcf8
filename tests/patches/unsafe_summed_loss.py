from toy import batches, model

total = 0
for batch in batches():
    total += model(batch).square().mean()
total.backward(retain_graph=True)
print(model[0].weight.grad.sum().item())
