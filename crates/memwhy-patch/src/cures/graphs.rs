//! `.detach()` on a kept tensor, or `torch.no_grad()` around the loop that computes it.

use memwhy_report::Kept;
use memwhy_source::name_of;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::storing::{call_on, store_in};
use super::{Change, Proposal};
use crate::flow::{DIFFERENTIATING, Flows, STORING};
use crate::syntax::{Module, Statement, calls_in, expressions_in, receiver_of};

pub fn propose<'a>(modules: &'a [Module<'a>], statement: &Statement<'a>, kept: &Kept, is_inference: bool) -> Proposal {
    let (store, flows) = (store_in(statement, kept)?, Flows::of(modules));
    if let Some(place) = flows.differentiated_at(statement, &[store.target]) {
        return Err(format!(
            "What `{}` keeps goes into {place}, so detaching it would change the gradients. Decide how far back they must flow: \
             call `backward()` on each piece as it is made, or detach every so many steps.",
            kept.name
        ));
    }
    let detached = || {
        let description = format!("Detached what `{}` keeps, at {}.", kept.name, statement.place());
        Some(Change { edits: call_on(store.tensor?, "detach"), description })
    };
    let change = is_inference.then(|| without_gradients(&flows, statement)).flatten().or_else(detached);
    change.ok_or_else(|| {
        format!("memwhy cannot tell which part of {} is the tensor. Call `.detach()` on it.", statement.place())
    })
}

/// `None` unless nothing that the loop computes can need a gradient.
fn without_gradients<'a>(flows: &Flows<'a>, statement: &Statement<'a>) -> Option<Change> {
    let (module, each) = (statement.module, statement.loops().next()?);
    let body = std::slice::from_ref(each);
    let expressions = expressions_in(body);
    // The mode is the thread's, so it would leak into whatever runs meanwhile.
    let pauses = matches!(each, Stmt::For(it) if it.is_async)
        || expressions.iter().any(|it| it.is_await_expr() || it.is_yield_expr() || it.is_yield_from_expr());
    let is_assigned = |it: &&Expr| match it {
        Expr::Name(name) => name.ctx.is_store(),
        Expr::Attribute(attribute) => attribute.ctx.is_store(),
        Expr::Subscript(subscript) => subscript.ctx.is_store(),
        _ => false,
    };
    let added_to = calls_in(body, &STORING).into_iter().filter_map(receiver_of);
    let results: Vec<&Expr> = expressions.iter().copied().filter(is_assigned).chain(added_to).collect();
    let is_about_gradients = |it: &&Expr| {
        name_of(it).is_some_and(|name| DIFFERENTIATING.contains(&name) || name.starts_with("requires_grad"))
    };
    if pauses
        || !module.imports("torch")
        || expressions.iter().any(is_about_gradients)
        || flows.differentiated_at(statement, &results).is_some()
    {
        return None;
    }
    let mut opening = module.line_before(each, "with torch.no_grad():")?;
    opening.text += module.indent_step();
    let edits = [vec![opening], module.indent_after(each.start(), body)].concat();
    Some(Change {
        edits,
        description: format!(
            "Put the loop at {}, which needs no gradients, under `torch.no_grad()`.",
            module.place(each)
        ),
    })
}
