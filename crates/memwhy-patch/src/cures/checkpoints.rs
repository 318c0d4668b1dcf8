//! `map_location` and `mmap` for `torch.load`, and `del` once its result has been used.

use memwhy_source::name_of;
use ruff_python_ast::{Expr, ExprCall, Stmt};
use ruff_text_size::Ranged;

use super::{Change, ODD_LAYOUT, Proposal};
use crate::edit::Edit;
use crate::syntax::{Module, Statement, calls_in, expressions_in, is_variable, receiver_of};

pub fn propose(modules: &[Module], statement: &Statement, is_on_gpu: bool) -> Proposal {
    let (module, place) = (statement.module, statement.place());
    let is_torchs = |call: &&ExprCall| receiver_of(call).is_some_and(|it| is_variable(it, "torch"));
    let load = calls_in(statement.alone(), &["load"])
        .into_iter()
        .find(is_torchs)
        .ok_or(format!("{place} has no call of `torch.load` to change."))?;
    let assignment = statement
        .node
        .as_assign_stmt()
        .filter(|it| it.targets.len() == 1 && calls_in(statement.alone(), &["load_state_dict"]).is_empty());
    let variable = assignment.and_then(|it| it.targets[0].as_name_expr()).map(|it| it.id.as_str());
    let reads = |block| {
        expressions_in(block)
            .into_iter()
            .filter(|it| it.as_name_expr().is_some_and(|it| Some(it.id.as_str()) == variable && it.ctx.is_load()))
    };
    let uses: Vec<_> =
        if variable.is_some() { reads(statement.scope()).map(Ranged::range).collect() } else { vec![load.range()] };

    // `load_state_dict` of a module copies. An optimizer's keeps what it is given, which must then be no file's pages.
    let copies = |call: &&ExprCall| {
        call.arguments.find_keyword("assign").is_none()
            && uses.iter().any(|&it| call.arguments.range().contains_range(it))
    };
    let consumers: Vec<&ExprCall> =
        calls_in(statement.scope(), &["load_state_dict"]).into_iter().filter(copies).collect();
    let is_imported =
        statement.function().is_none() && variable.is_some_and(|name| is_used_elsewhere(modules, module, name));
    let is_only_copied = !is_imported
        && !uses.is_empty()
        && uses.iter().all(|&it| consumers.iter().any(|call| call.arguments.range().contains_range(it)));
    let is_for_one_model =
        matches!(consumers[..], [only] if !module.source(&*only.func).to_lowercase().contains("opt"));
    let (mut edits, mut done) = (Vec::new(), Vec::new());
    if is_only_copied && (is_on_gpu || is_for_one_model) {
        let wanted = [("map_location", "\"cpu\"", true), ("mmap", "True", is_for_one_model)];
        edits.extend(
            wanted.into_iter().filter(|it| it.2).filter_map(|(name, value, _)| set_keyword(module, load, name, value)),
        );
        done.extend((!edits.is_empty()).then_some(if is_for_one_model {
            "read the file in place"
        } else {
            "loaded it on the CPU"
        }));
    }
    let is_own = |block: &[Stmt]| {
        reads(statement.following).count() == uses.len() && !block.iter().any(|node| captures(node, variable))
    };
    let last = statement.following.iter().rfind(|node| reads(std::slice::from_ref(node)).next().is_some());
    let is_before_more = |last: &&Stmt| statement.following.last().is_some_and(|end| end.start() > last.start());
    if let Some((name, last)) =
        variable.zip(last.filter(is_before_more)).filter(|_| !is_imported && is_own(statement.following))
    {
        edits.push(module.line_after(last, &format!("del {name}")).ok_or(ODD_LAYOUT)?);
        done.push("dropped it after its last use");
    }
    if edits.is_empty() {
        return Err(format!(
            "The checkpoint from {place} is used for more than filling the model. Decide which parts are needed later, and `del` the rest."
        ));
    }
    Ok(Change { edits, description: format!("For the checkpoint from {place}, {}.", done.join(", and ")) })
}

fn is_used_elsewhere(modules: &[Module], own: &Module, name: &str) -> bool {
    let mut others = modules.iter().filter(|other| other.file != own.file);
    others.any(|other| expressions_in(&other.body).into_iter().any(|it| name_of(it) == Some(name)))
}

/// Whether a function or a lambda in it may read the variable later.
fn captures(node: &Stmt, variable: Option<&str>) -> bool {
    let block = std::slice::from_ref(node);
    let (all, statements) = (expressions_in(block), crate::syntax::statements_in(block));
    let functions = statements.iter().filter(|it| it.is_function_def_stmt()).map(Ranged::range);
    let mut deferred = functions.chain(all.iter().filter(|it| it.is_lambda_expr()).map(Ranged::range));
    deferred.any(|range| {
        all.iter()
            .any(|it: &&Expr| range.contains_range(it.range()) && variable.is_some_and(|name| is_variable(it, name)))
    })
}

/// `None` if it has that value already.
fn set_keyword(module: &Module, call: &ExprCall, name: &str, value: &str) -> Option<Edit> {
    let by_position = call.arguments.args.get(1).filter(|_| name == "map_location");
    let Some(present) = call.arguments.find_keyword(name).map(|it| &it.value).or(by_position) else {
        let ends = call.arguments.args.iter().map(Ranged::end).chain(call.arguments.keywords.iter().map(Ranged::end));
        return Some(Edit::insert(ends.max()?, format!(", {name}={value}")));
    };
    (module.source(present).replace('\'', "\"") != value)
        .then(|| Edit { replaced: present.range().into(), text: value.to_owned() })
}
