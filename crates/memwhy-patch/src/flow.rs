//! Whether a value can reach a `backward()`, through assignments, containers, calls and returns in any of the files.
//!
//! It ignores the order of statements, and takes all attributes and functions of one name to be the same. So it may see
//! a way where there is none, which costs only a patch. It cannot see a way through a library, other than its hooks below.

use std::collections::BTreeSet;

use memwhy_source::name_of;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, ExprCall, Stmt, StmtFunctionDef};

use crate::syntax::{Module, Statement, container_of, expressions_in, receiver_of, statements_in};

pub const DIFFERENTIATING: [&str; 4] = ["backward", "grad", "gradcheck", "manual_backward"];
/// Functions whose result a library, or a call that does not name them, may differentiate.
const HOOKS: [&str; 6] = ["__call__", "closure", "compute_loss", "forward", "training_step", "training_step_end"];
/// Functions, methods and attributes whose result has no graph.
const DETACHING: [&str; 11] =
    ["argmax", "bool", "detach", "format", "int", "item", "len", "numpy", "shape", "str", "tolist"];
pub const STORING: [&str; 9] =
    ["add", "append", "appendleft", "extend", "insert", "put", "put_nowait", "setdefault", "update"];

/// The address of the function that it is a local of, and its name. Zero for globals, attributes and functions' results.
type Slot<'a> = (usize, &'a str);

#[derive(Default)]
pub struct Flows<'a> {
    /// From any of the first to all of the second.
    edges: Vec<(Vec<Slot<'a>>, Vec<Slot<'a>>)>,
    /// What is differentiated, and where.
    sinks: Vec<(Vec<Slot<'a>>, String)>,
}

/// The functions around some code, outermost first, each with its locals.
#[derive(Default)]
struct Scopes<'a>(Vec<(&'a StmtFunctionDef, BTreeSet<&'a str>)>);

impl<'a> Scopes<'a> {
    fn enter(&mut self, function: &'a StmtFunctionDef) {
        let assigned =
            expressions_in(&function.body).into_iter().filter_map(Expr::as_name_expr).filter(|it| it.ctx.is_store());
        let mut locals: BTreeSet<&str> =
            assigned.map(|it| it.id.as_str()).chain(function.parameters.iter().map(|it| it.name().as_str())).collect();
        for node in statements_in(&function.body) {
            let outer =
                node.as_global_stmt().map(|it| &it.names[..]).or(node.as_nonlocal_stmt().map(|it| &it.names[..]));
            outer.into_iter().flatten().for_each(|name| _ = locals.remove(name.as_str()));
        }
        self.0.push((function, locals));
    }

    fn slot(&self, expression: &'a Expr) -> Option<Slot<'a>> {
        let name = name_of(expression)?;
        let owner = self.0.iter().rfind(|(_, locals)| expression.is_name_expr() && locals.contains(name));
        Some((owner.map_or(0, |(function, _)| address_of(function)), name))
    }

    /// Where an assignment to this puts its value.
    fn targets(&self, target: &'a Expr) -> Vec<Slot<'a>> {
        match target {
            Expr::Tuple(all) => all.iter().flat_map(|each| self.targets(each)).collect(),
            Expr::List(all) => all.iter().flat_map(|each| self.targets(each)).collect(),
            Expr::Starred(starred) => self.targets(&starred.value),
            // As in `x.setdefault(key, []).append(item)`.
            Expr::Call(call) => receiver_of(call).map_or(Vec::new(), |receiver| self.targets(receiver)),
            _ => self.slot(container_of(target)).into_iter().collect(),
        }
    }

    fn read_by(&self, expression: &'a Expr) -> Vec<Slot<'a>> {
        struct Reader<'s, 'a>(&'s Scopes<'a>, Vec<Slot<'a>>);
        impl<'a> Visitor<'a> for Reader<'_, 'a> {
            fn visit_expr(&mut self, expression: &'a Expr) {
                let named = expression.as_call_expr().map_or(expression, |call| &call.func);
                let is_builtin_float = expression.is_call_expr() && crate::syntax::is_variable(named, "float");
                let is_detaching =
                    !expression.is_name_expr() && name_of(named).is_some_and(|name| DETACHING.contains(&name));
                if !is_detaching && !is_builtin_float && !expression.is_f_string_expr() && !expression.is_compare_expr()
                {
                    self.1.extend(self.0.slot(expression));
                    walk_expr(self, expression);
                }
            }
        }
        let mut reader = Reader(self, Vec::new());
        reader.visit_expr(expression);
        reader.1
    }
}

fn address_of(function: &StmtFunctionDef) -> usize {
    std::ptr::from_ref(function) as usize
}

struct Tracer<'f, 'a> {
    flows: &'f mut Flows<'a>,
    module: &'a Module<'a>,
    scopes: Scopes<'a>,
    /// Each with the name by which it is called.
    functions: &'f [(&'a str, &'a StmtFunctionDef)],
}

impl<'a> Tracer<'_, 'a> {
    fn assign(&mut self, value: &'a Expr, targets: Vec<Slot<'a>>) {
        self.flows.edges.push((self.scopes.read_by(value), targets));
    }

    fn give_back(&mut self, value: &'a Expr) {
        let Some(&(function, _)) = self.scopes.0.last() else { return };
        self.assign(value, vec![(0, function.name.as_str())]);
        if HOOKS.contains(&function.name.as_str()) {
            self.flows.sinks.push((
                self.scopes.read_by(value),
                format!("the result of `{}` at {}", function.name, self.module.place(value)),
            ));
        }
    }

    fn call(&mut self, call: &'a ExprCall) {
        let Some(name) = name_of(&call.func) else { return };
        let keywords = call.arguments.keywords.iter().map(|it| &it.value);
        let arguments: Vec<&Expr> = call.arguments.args.iter().chain(keywords).collect();
        if DIFFERENTIATING.contains(&name) {
            let read = arguments.iter().copied().chain(receiver_of(call)).flat_map(|it| self.scopes.read_by(it));
            self.flows.sinks.push((read.collect(), format!("`{name}()` at {}", self.module.place(call))));
        }
        if let Some(receiver) = receiver_of(call).filter(|_| STORING.contains(&name) || name.ends_with('_')) {
            arguments.iter().for_each(|argument| self.assign(argument, self.scopes.targets(receiver)));
        }
        for &(_, function) in self.functions.iter().filter(|(called_as, _)| *called_as == name) {
            let parameters =
                function.parameters.iter().map(|it| it.name().as_str()).filter(|name| !["self", "cls"].contains(name));
            let parameters: Vec<Slot> = parameters.map(|name| (address_of(function), name)).collect();
            let is_plain =
                function.parameters.vararg.is_none() && call.arguments.args.iter().all(|it| !it.is_starred_expr());
            for (position, argument) in call.arguments.args.iter().enumerate() {
                self.assign(
                    argument,
                    parameters.get(position).filter(|_| is_plain).map_or(parameters.clone(), |&it| vec![it]),
                );
            }
            for keyword in &call.arguments.keywords {
                let own = parameters.iter().find(|(_, name)| keyword.arg.as_deref() == Some(name));
                self.assign(&keyword.value, own.map_or(parameters.clone(), |&it| vec![it]));
            }
        }
    }
}

impl<'a> Visitor<'a> for Tracer<'_, 'a> {
    fn visit_stmt(&mut self, node: &'a Stmt) {
        match node {
            Stmt::FunctionDef(function) => self.scopes.enter(function),
            Stmt::Assign(it) => {
                self.assign(&it.value, it.targets.iter().flat_map(|each| self.scopes.targets(each)).collect())
            }
            Stmt::AugAssign(it) => self.assign(&it.value, self.scopes.targets(&it.target)),
            Stmt::AnnAssign(it) => {
                it.value.iter().for_each(|value| self.assign(value, self.scopes.targets(&it.target)))
            }
            Stmt::For(it) => self.assign(&it.iter, self.scopes.targets(&it.target)),
            Stmt::Return(it) => it.value.iter().for_each(|value| self.give_back(value)),
            _ => {}
        }
        walk_stmt(self, node);
        node.is_function_def_stmt().then(|| self.scopes.0.pop());
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Call(call) => self.call(call),
            // As in `[loss.backward() for loss in losses]`. Otherwise the result reads the items, and the variable is its own.
            Expr::ListComp(it)
                if it
                    .elt
                    .as_call_expr()
                    .and_then(|call| name_of(&call.func))
                    .is_some_and(|name| DIFFERENTIATING.contains(&name)) =>
            {
                it.generators.iter().for_each(|clause| self.assign(&clause.iter, self.scopes.targets(&clause.target)))
            }
            Expr::Named(it) => self.assign(&it.value, self.scopes.targets(&it.target)),
            Expr::Yield(it) => it.value.iter().for_each(|value| self.give_back(value)),
            Expr::YieldFrom(it) => self.give_back(&it.value),
            _ => {}
        }
        walk_expr(self, expression);
    }
}

impl<'a> Flows<'a> {
    pub fn of(modules: &'a [Module<'a>]) -> Self {
        let all: Vec<&Stmt> = modules.iter().flat_map(|module| statements_in(&module.body)).collect();
        let by_own_name = all.iter().filter_map(|node| node.as_function_def_stmt()).map(|it| (it.name.as_str(), it));
        let constructors = all.iter().filter_map(|node| node.as_class_def_stmt()).flat_map(|class| {
            let methods = class.body.iter().filter_map(Stmt::as_function_def_stmt);
            methods.filter(|it| &it.name == "__init__").map(|it| (class.name.as_str(), it))
        });
        let (mut flows, functions): (_, Vec<_>) = (Self::default(), by_own_name.chain(constructors).collect());
        for module in modules {
            Tracer { flows: &mut flows, module, scopes: Scopes::default(), functions: &functions }
                .visit_body(&module.body);
        }
        flows
    }

    /// Where something that is put into one of `targets` is differentiated. They are as `statement` would write them.
    pub fn differentiated_at(&self, statement: &Statement<'a>, targets: &[&'a Expr]) -> Option<&str> {
        let mut scopes = Scopes::default();
        statement
            .around
            .iter()
            .filter_map(|outer| outer.as_function_def_stmt())
            .for_each(|function| scopes.enter(function));
        let mut reached: BTreeSet<Slot> = targets.iter().flat_map(|target| scopes.targets(target)).collect();
        let has_any = |reached: &BTreeSet<Slot>, slots: &[Slot]| slots.iter().any(|slot| reached.contains(slot));
        while let Some((_, to)) =
            self.edges.iter().find(|(from, to)| has_any(&reached, from) && to.iter().any(|it| !reached.contains(it)))
        {
            reached.extend(to);
        }
        self.sinks.iter().find(|(read, _)| has_any(&reached, read)).map(|(_, place)| place.as_str())
    }
}
