use memwhy_report::Cure;

use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    let part = find(chain, "matplotlib.")?;
    let in_pyplot = chain.iter().any(|held| held.is_attribute("figs"));
    if in_pyplot && part.holder.members > 1 {
        return Advice::of_calls(
            &["figure", "subplots"],
            "pyplot keeps every figure that it makes, with its data and its canvas, until the figure is closed. Saving does not close it.",
            "Call `plt.close(fig)` after `savefig`, or make one figure and `clear()` it each time.",
        ).map(|advice| advice.with(Cure::CloseFigure));
    }
    chain.iter().find(|held| held.is_attribute("_children"))?;
    Advice::of_calls(
        &["plot", "imshow", "scatter"],
        "Each `plot` or `imshow` adds to the same axes, which keep all the earlier ones underneath.",
        "Call `ax.clear()` or `plt.clf()` before drawing again, or update the artist with `set_data`.",
    )
}

pub fn cycle(chain: &Chain) -> Option<&'static str> {
    find(chain, "matplotlib.").map(|_| "A figure is full of cycles, even once closed. Reuse one figure and `clear()` it each time, or call `gc.collect()` after `plt.close(fig)`.")
}
