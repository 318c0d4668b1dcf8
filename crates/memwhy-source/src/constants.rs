//! The whole numbers that a file gives names to, such as `MAX_ENTRIES = 10_000`.

use std::collections::BTreeMap;

use ruff_python_ast::{Expr, Number, Operator};

/// `None` for a name that is also assigned something else.
#[derive(Default)]
pub struct Constants<'a>(BTreeMap<&'a str, Option<u64>>);

impl<'a> Constants<'a> {
    pub fn note(&mut self, target: &'a Expr, value: &'a Expr) {
        match (target, value) {
            (Expr::Name(name), _) => {
                let number = self.value_of(value);
                self.0
                    .entry(&name.id)
                    .and_modify(|known| *known = known.filter(|&it| Some(it) == number))
                    .or_insert(number);
            }
            (Expr::Tuple(targets), Expr::Tuple(values)) => {
                targets.iter().zip(values).for_each(|(target, value)| self.note(target, value));
            }
            _ => {}
        }
    }

    pub fn value_of(&self, expression: &Expr) -> Option<u64> {
        match expression {
            Expr::Name(name) => *self.0.get(name.id.as_str())?,
            Expr::NumberLiteral(literal) => match &literal.value {
                Number::Int(number) => number.as_u64(),
                Number::Float(number) => Some(*number as u64),
                Number::Complex { .. } => None,
            },
            Expr::BinOp(operation) => {
                let (left, right) = (self.value_of(&operation.left)?, self.value_of(&operation.right)?);
                match operation.op {
                    Operator::Add => left.checked_add(right),
                    Operator::Mult => left.checked_mul(right),
                    Operator::Pow => left.checked_pow(right.try_into().ok()?),
                    Operator::LShift => left.checked_mul(2u64.checked_pow(right.try_into().ok()?)?),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
