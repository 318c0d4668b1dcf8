//! `plt.close` after a figure has been saved.

use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::{Change, ODD_LAYOUT, Proposal};
use crate::syntax::{Module, Statement, calls_in, expressions_in, is_variable, receiver_of};

pub fn propose(modules: &[Module], statement: &Statement) -> Proposal {
    let module = statement.module;
    let unclear = || {
        format!(
            "memwhy cannot tell when the figure from {} is done with. Call `plt.close(fig)` there.",
            statement.place()
        )
    };
    let making = calls_in(statement.alone(), &["figure", "subplots"]);
    let pyplot = module.source(making.first().copied().and_then(receiver_of).ok_or_else(unclear)?);
    let assigned =
        expressions_in(statement.alone()).into_iter().filter_map(Expr::as_name_expr).filter(|it| it.ctx.is_store());
    let names: Vec<&str> = assigned.map(|it| it.id.as_str()).collect();
    let draws = |node: &&Stmt| {
        expressions_in(std::slice::from_ref(node))
            .into_iter()
            .any(|it| names.iter().chain([&pyplot]).any(|name| is_variable(it, name)))
    };
    let last = statement.following.iter().rfind(draws).filter(|last| !last.is_return_stmt()).ok_or_else(unclear)?;
    if calls_in(statement.following, &["savefig", "add_figure", "log_figure"]).is_empty() {
        return Err(unclear());
    }
    // pyplot's own functions find only the figures that are open.
    for other in modules {
        let is_later = |call: &&&ruff_python_ast::ExprCall| {
            !std::ptr::eq(other.file, module.file) || !(statement.node.start()..last.end()).contains(&call.start())
        };
        if let Some(call) = calls_in(&other.body, &["show", "get_fignums", "gcf"]).iter().find(is_later) {
            return Err(format!(
                "The figures that are open may be used at {}. Decide which of them it needs, and close the rest.",
                other.place(call)
            ));
        }
    }
    let figure = names.first().copied().filter(|name| *name != "_").unwrap_or_default();
    let edit = module.line_after(last, &format!("{pyplot}.close({figure})")).ok_or(ODD_LAYOUT)?;
    Ok(Change {
        edits: vec![edit],
        description: format!("Closed the figure from {} once it is saved.", statement.place()),
    })
}
