//! Follows a container into a function of the same file: `log(history, loss)` adds to `history` if `log` adds to its parameter.

use memwhy_record::{Mention, Outline, Usage};
use ruff_python_ast::{Expr, ExprCall, StmtFunctionDef};

use crate::usage::name_of;

#[derive(Default)]
pub struct Arguments<'a> {
    /// In the order of the outline's functions.
    pub definitions: Vec<&'a StmtFunctionDef>,
    /// Each argument that is a name, with its call and the store that it would be.
    pub passed: Vec<(&'a ExprCall, &'a Expr, Mention)>,
}

impl Arguments<'_> {
    pub fn stores(&self, outline: &Outline) -> Vec<Mention> {
        let as_store = |(call, argument, mention): &(&ExprCall, &Expr, Mention)| {
            let all = self.definitions.iter().zip(&outline.functions);
            let mut alike = all.filter(|(definition, _)| Some(definition.name.as_str()) == name_of(&call.func));
            let (definition, function) = alike.next().filter(|_| alike.next().is_none())?;
            let has_self = !function.class.is_empty() && call.func.is_attribute_expr();
            let parameter = parameter_for(definition, has_self, call, argument)?;
            let mut own = outline
                .mentions
                .iter()
                .filter(|it| it.name == parameter && !it.is_attribute && function.lines.contains(it.lines.first));
            let mut stores = own.clone().filter(|it| matches!(it.usage(), Usage::Store | Usage::StoreByKey));
            let stored_at = Some(stores.next()?.lines.first).filter(|_| stores.next().is_none());
            // `x = f(x)` is a store too, but of the function's own variable.
            let is_callers = !is_rebound(definition, parameter) && own.all(|it| it.usage() != Usage::Bind);
            is_callers.then(|| Mention { stored_at, ..mention.clone() })
        };
        self.passed.iter().filter_map(as_store).collect()
    }
}

fn parameter_for<'a>(
    definition: &'a StmtFunctionDef,
    has_self: bool,
    call: &'a ExprCall,
    argument: &Expr,
) -> Option<&'a str> {
    let Some(position) = call.arguments.args.iter().position(|it| std::ptr::eq(it, argument)) else {
        return call.arguments.keywords.iter().find(|it| std::ptr::eq(&it.value, argument))?.arg.as_deref();
    };
    let mut parameters = definition.parameters.posonlyargs.iter().chain(&definition.parameters.args);
    parameters.nth(position + usize::from(has_self)).map(|it| it.name().as_str())
}

fn is_rebound(definition: &StmtFunctionDef, parameter: &str) -> bool {
    ruff_python_ast::helpers::any_over_body(&definition.body, |it| {
        it.as_name_expr().is_some_and(|name| name.id == parameter && name.ctx.is_store())
    })
}
