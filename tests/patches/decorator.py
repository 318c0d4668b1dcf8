import functools

from toy import batches, model


def remembered(function):
    results = []

    @functools.wraps(function)
    def wrapper(*arguments):
        result = function(*arguments)
        results.append(result)
        return result

    return wrapper


@remembered
def score(batch):
    return model(batch).mean()


print(sum(score(batch).item() for batch in batches()))
