from toy import batches, model, train_on


class Meter:
    def __init__(self):
        self.average = 0.0

    def update(self, value):
        self.average = 0.9 * self.average + 0.1 * value


meter = Meter()
for batch in batches():
    train_on(batch)
    meter.update(model(batch).mean())
print(float(meter.average))
