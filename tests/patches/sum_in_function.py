from toy import batches, model, train_on


def train():
    spread = 0
    for batch in batches():
        train_on(batch)
        spread += model(batch).std() * len(batch)  # a statistic only
    return spread


print(float(train()))
