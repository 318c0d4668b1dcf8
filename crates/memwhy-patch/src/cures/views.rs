//! `.clone()` or `.copy()` of a kept slice.

use memwhy_report::Kept;
use memwhy_source::name_of;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::storing::{call_on, store_in};
use super::{Change, Proposal};
use crate::syntax::{Module, Statement, container_of, expressions_in, receiver_of, statements_in};

pub fn propose<'a>(modules: &[Module<'a>], statement: &Statement<'a>, kept: &Kept, method: &str) -> Proposal {
    let tensor = store_in(statement, kept)?.tensor;
    let tensor = tensor.ok_or_else(|| {
        format!("memwhy cannot tell which part of {} is the slice. Call `.{method}()` on it.", statement.place())
    })?;
    let sources = sources_of(statement, tensor);
    // An earlier write in a loop is to the next pass's tensor, if the variable is assigned anew there.
    let is_remade = |name: &str| {
        let assigned = statement
            .loops()
            .flat_map(|each| expressions_in(std::slice::from_ref(each)))
            .filter_map(Expr::as_name_expr);
        statement.loops().next().is_none() || assigned.into_iter().any(|it| it.id == name && it.ctx.is_store())
    };
    let changes_source = |written: &&Expr| {
        name_of(container_of(written))
            .is_some_and(|name| sources.contains(&name) && (written.start() > statement.node.end() || !is_remade(name)))
    };
    let of_source = written_in(statement.scope()).into_iter().find(changes_source).map(|it| statement.module.place(it));
    let of_item = || {
        modules.iter().find_map(|module| {
            let is_item = |it: &&Expr| it.is_subscript_expr() && name_of(container_of(it)) == Some(&kept.name);
            let is_the_store =
                |it: &Expr| std::ptr::eq(module, statement.module) && statement.node.range().contains_range(it.range());
            written_in(&module.body).into_iter().filter(|it| !is_the_store(it)).find(is_item).map(|it| module.place(it))
        })
    };
    if let Some(place) = of_source.or_else(of_item) {
        return Err(format!(
            "The slice or what it is cut from is changed in place at {place}, and a copy would not share that change. Decide whether \
             `{}` should see it; if so, copy the slice after that.",
            kept.name
        ));
    }
    Ok(Change {
        edits: call_on(tensor, method),
        description: format!("Copied the slice that `{}` keeps, at {}.", kept.name, statement.place()),
    })
}

/// The names that it may be a view of: its own, and those that were sliced to make them.
fn sources_of<'a>(statement: &Statement<'a>, tensor: &'a Expr) -> Vec<&'a str> {
    fn base_of(expression: &Expr) -> Option<&str> {
        match container_of(expression) {
            Expr::Call(call) => base_of(receiver_of(call)?),
            named => name_of(named),
        }
    }
    let mut names: Vec<&str> = base_of(tensor).into_iter().collect();
    for assignment in statements_in(statement.scope()).into_iter().rev().filter_map(Stmt::as_assign_stmt) {
        if assignment.targets.iter().filter_map(name_of).any(|name| names.contains(&name)) {
            names.extend(base_of(&assignment.value));
        }
    }
    names
}

/// The tensors that are changed in place: `x` for `x += 1`, `x[i] = 1`, `x.zero_()` and `out=x`.
fn written_in(block: &[Stmt]) -> Vec<&Expr> {
    let augmented = statements_in(block).into_iter().filter_map(|node| Some(&*node.as_aug_assign_stmt()?.target));
    let others = expressions_in(block).into_iter().filter_map(|expression| match expression {
        Expr::Subscript(it) if it.ctx.is_store() => Some(&*it.value),
        Expr::Call(call)
            if name_of(&call.func)
                .is_some_and(|name| name == "fill" || name.ends_with('_') && !name.starts_with('_')) =>
        {
            receiver_of(call)
        }
        Expr::Call(call) => call.arguments.find_keyword("out").map(|it| &it.value),
        _ => None,
    });
    augmented.chain(others).collect()
}
