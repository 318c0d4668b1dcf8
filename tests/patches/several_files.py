from toy import batches, model, train_on
from tracking import store

for batch in batches():
    train_on(batch)
    store.log("output", model(batch).mean())
print(store.latest("output"))
