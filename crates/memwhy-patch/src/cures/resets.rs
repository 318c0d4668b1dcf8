//! A library's own way to let go.

use memwhy_source::name_of;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::{Change, ODD_LAYOUT, Proposal};
use crate::syntax::{Module, Statement, blocks_of, calls_in, expressions_in, receiver_of};

/// Accelerate's: what earlier trials prepared goes just before the next prepares its own.
pub fn free_before(modules: &[Module], statement: &Statement, method: &str) -> Proposal {
    let others = modules.iter().flat_map(|module| calls_in(&module.body, &["prepare", "save_state", "load_state"]));
    let own = calls_in(statement.alone(), &["prepare"]).first().copied().and_then(receiver_of);
    let Some(owner) = own.filter(|_| others.count() == 1).map(|owner| statement.module.source(owner)) else {
        return Err(format!(
            "Other calls use what has been prepared. Decide where a trial ends, and call `{method}()` there."
        ));
    };
    let edit = statement.module.line_before(statement.node, &format!("{owner}.{method}()")).ok_or(ODD_LAYOUT)?;
    Ok(Change {
        edits: vec![edit],
        description: format!("Called `{owner}.{method}()` before each trial, at {}.", statement.place()),
    })
}

/// Safe only if nothing ever reads what the metric has collected.
pub fn reset_metric(modules: &[Module], statement: &Statement) -> Proposal {
    let refusal = "The metric's result covers all that it has collected, so a reset would change it. Decide whether it should cover one \
        epoch; if so, call `reset()` after each `compute()`.";
    let all = || modules.iter().flat_map(|module| expressions_in(&module.body));
    let is_made = |callee: &&Expr| {
        let assignments = modules
            .iter()
            .flat_map(|module| crate::syntax::statements_in(&module.body))
            .filter_map(Stmt::as_assign_stmt);
        let mut bindings = assignments.flat_map(|it| parts_of(&it.targets[0]).iter().zip(parts_of(&it.value)));
        bindings.any(|(target, value)| {
            value.is_call_expr() && name_of(target).is_some() && name_of(target) == name_of(callee)
        })
    };
    let calls = expressions_in(statement.alone()).into_iter().filter_map(Expr::as_call_expr);
    // The outermost: in `metric(model(x), y)` the model is called too.
    let metric = calls.map(|call| &*call.func).find(is_made).ok_or(refusal)?;
    let reads = all().filter(|it| name_of(it) == name_of(metric) && !is_target(it));
    if reads.count() > 1 || statement.node.is_return_stmt() {
        return Err(refusal.to_owned());
    }
    let name = statement.module.source(metric);
    let edit = statement.module.line_after(statement.node, &format!("{name}.reset()")).ok_or(ODD_LAYOUT)?;
    Ok(Change {
        edits: vec![edit],
        description: format!("Reset `{name}` after {}, since only each batch's value is used.", statement.place()),
    })
}

/// One side of `a, b = x, y`.
fn parts_of(side: &Expr) -> &[Expr] {
    side.as_tuple_expr().map_or(std::slice::from_ref(side), |tuple| &tuple.elts)
}

fn is_target(expression: &Expr) -> bool {
    expression
        .as_name_expr()
        .map(|it| it.ctx)
        .or(expression.as_attribute_expr().map(|it| it.ctx))
        .is_some_and(|it| it.is_store())
}

/// `statement` is the loop.
pub fn collect(statement: &Statement) -> Proposal {
    let module = statement.module;
    let is_loop = statement.node.is_for_stmt() || statement.node.is_while_stmt();
    let first = blocks_of(statement.node).first().and_then(|body| body.first()).filter(|_| is_loop);
    let first = first
        .ok_or("memwhy cannot tell which loop makes the cycles. Call `gc.collect()` once in each of its passes.")?;
    let is_future =
        |node: &Stmt| node.as_import_from_stmt().is_some_and(|it| it.module.as_deref() == Some("__future__"));
    let import = module.body.iter().find(|node| {
        (node.is_import_stmt() || node.is_import_from_stmt()) && !is_future(node) && node.end() < first.start()
    });
    let mut edits = vec![module.line_before(first, "gc.collect()").ok_or(ODD_LAYOUT)?];
    if !module.imports("gc") {
        edits.push(import.and_then(|import| module.line_before(import, "import gc")).ok_or(ODD_LAYOUT)?);
    }
    Ok(Change { edits, description: format!("Ran the collector in each pass of the loop at {}.", statement.place()) })
}
