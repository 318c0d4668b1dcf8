import time

from toy import batches, model

scores = [model(batch).mean() for batch in batches()]
time.sleep(0.3)
print(sum(score.item() for score in scores))
