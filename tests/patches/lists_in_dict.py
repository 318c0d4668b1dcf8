from toy import batches, model, train_on

curves = {}
for step, batch in enumerate(batches()):
    train_on(batch)
    trial, score = step // 3, model(batch).mean()
    curves.setdefault(trial, []).append(score)
print([score.item() for score in curves[trial]])
