use memwhy_record::HolderKind;

use super::{Advice, Chain, find, is_fixed_in_number};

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
    piled_handlers(chain).or_else(|| native_callbacks(chain))
}

fn piled_handlers(chain: &Chain) -> Option<Advice> {
    find(chain, "logging.Handler").filter(|&handlers| !is_fixed_in_number(handlers))?;
    Advice::of_calls(
        &["addHandler"],
        "A logger lives as long as the program, and keeps each handler that is added to it, with all that the handler refers to.",
        "Call `logger.removeHandler(handler)` when its work is done, or add one handler once, at the start.",
    )
}

/// `atexit` keeps bare callables up to Python 3.13, and after that a list of tuples.
fn native_callbacks(chain: &Chain) -> Option<Advice> {
    chain.first().filter(|root| root.kind() == HolderKind::NativeRoot)?;
    let callbacks = chain.iter().find(|held| !held.derives_from("list") && !held.derives_from("tuple"))?;
    let is_callable = ["method", "function", "functools.partial"].iter().any(|class| callbacks.derives_from(class));
    (is_callable && callbacks.holder.members > 1).then_some(())?;
    Advice::of_calls(
        &["register"],
        "No variable leads to these. Native code keeps them as callbacks, as `atexit` does, and each callback keeps its object or \
         the variables that it uses.",
        "Take each callback back when its object is done with, as in `atexit.unregister(self.close)`, or register a function that \
         does not refer to the object.",
    )
}

pub fn kept_exceptions(chain: &Chain) -> Option<&'static str> {
    find(chain, "logging.LogRecord").map(|_| {
        "A log record keeps its `exc_info` and its arguments. Log `traceback.format_exc()` as text, or flush the handler that buffers the records."
    })
}
