from toy import batches, model, train_on


def log(rows, value):
    rows.append(value)


scores = []
for batch in batches():
    train_on(batch)
    log(scores, model(batch).mean())
print(scores[-1].item())
