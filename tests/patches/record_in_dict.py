from toy import batches, model, train_on

history = {"steps": [], "records": []}
for step, batch in enumerate(batches()):
    train_on(batch)
    history["steps"].append(step)
    history["records"].append({"step": step, "score": model(batch).mean()})
print(history["records"][-1]["score"].item())
