use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    if let Some(cached) = find(chain, "functools._lru_cache_wrapper") {
        return Advice::new(
            format!(
                "`{}` is wrapped in `functools.cache` or `lru_cache`, which keeps the arguments and the result of each call, `self` included.",
                cached.path()
            ),
            format!(
                "Give it a small bound, as in `@functools.lru_cache(maxsize=8)`, or call `{}.cache_clear()`.",
                cached.path()
            ),
        );
    }
    if let Some(cycle) = find(chain, "itertools.cycle") {
        return Advice::new(
            format!("`{}` is an `itertools.cycle`, which saves every item in order to repeat it.", cycle.path()),
            "Start over instead: `while True: yield from loader`.",
        );
    }
    if let Some(defaults) =
        chain.iter().find(|held| held.is_attribute("__defaults__") || held.is_attribute("__kwdefaults__"))
    {
        return Advice::new(
            format!(
                "A default argument of `{}` is made once, when the function is defined, and every call adds to it.",
                defaults.parent()?.path()
            ),
            "Make the default None, and create the container inside the function.",
        );
    }
    None
}

pub fn kept_exceptions(chain: &Chain) -> Option<&'static str> {
    find(chain, "logging.LogRecord").map(|_| {
        "A log record keeps its `exc_info` and its arguments. Log `traceback.format_exc()` as text, or flush the handler that buffers the records."
    })
}
